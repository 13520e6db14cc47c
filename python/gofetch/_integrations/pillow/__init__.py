"""Pillow: its decoders and its images' memory."""
