"""PyTorch: its DataLoader, tensors and random generators."""
