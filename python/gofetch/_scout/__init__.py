"""Runs in the scout: finds the files that the coming samples will read. It knows no framework."""
