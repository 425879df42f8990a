"""Reads PyTorch modules and .pt2 archives."""
