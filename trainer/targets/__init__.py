"""What a model learns from a study: labels, entities and sentences."""
