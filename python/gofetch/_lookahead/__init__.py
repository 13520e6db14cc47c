"""Runs in the job: decides when to look ahead, and checks what was predicted. It knows no framework."""
