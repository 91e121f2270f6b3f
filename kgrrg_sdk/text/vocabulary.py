"""The special tokens of every vocabulary."""

END, UNKNOWN, STOP = range(3)
#: A vocabulary opens with these. `END` also starts a report.
SPECIAL_TOKENS = ("<end>", "<unk>", ".")
