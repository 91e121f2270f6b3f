"""What a model can find, and how its logits become calls."""
