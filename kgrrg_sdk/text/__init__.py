"""Report text: sections, sentences, negation, the labeller, entities and the vocabulary."""
