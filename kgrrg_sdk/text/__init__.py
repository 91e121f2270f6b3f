"""Report text: sections, lines, sentences, negation, the labeller, entities and the vocabulary.

Patterns here are strings, which `re` compiles on first use, so that drafting pays for few of them.
"""
