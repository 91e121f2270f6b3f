"""From calls and the decoder's sentences to the words of a report."""
