"""The PyTorch loader."""
