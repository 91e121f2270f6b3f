"""Labels from a table's columns, by our names or CheXpert's."""

from collections.abc import Mapping

from kgrrg_sdk.findings.schema import LABELS, NO_FINDING

LABEL_COLUMNS = {name: name for name in LABELS if name != NO_FINDING} | {
    "lung_opacity": "opacity",
    "pleural_effusion": "effusion",
}

# CheXpert's -1 is a hedged finding, which counts as present here, as it does in the labeller.
_PRESENT = {"1", "1.0", "1,0", "-1", "-1.0", "-1,0", "true", "yes", "y", "x"}
_ABSENT = {"", "0", "0.0", "0,0", "false", "no", "n"}


def labels_of(row: Mapping[str, str]) -> dict[str, bool]:
    """Raises `ValueError` for a cell that is neither present nor absent."""
    labels: dict[str, bool] = {}
    for column in sorted(LABEL_COLUMNS.keys() & row.keys()):
        if (cell := row[column].lower()) not in _PRESENT | _ABSENT:
            raise ValueError(f"{column} is {row[column][:20]!r}; use 1, 0, -1 or nothing")
        labels[LABEL_COLUMNS[column]] = labels.get(LABEL_COLUMNS[column], False) or cell in _PRESENT
    return labels
