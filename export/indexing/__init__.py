"""Changing a bundle's index without training."""
