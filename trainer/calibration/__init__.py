"""From logits and labels to probabilities and thresholds. Nothing here needs torch."""
