"""What every hook stands on: the interposer's functions, the import hook and the patching helpers."""
