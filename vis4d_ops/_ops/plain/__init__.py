"""The operators in plain PyTorch, for devices that have no kernel."""
