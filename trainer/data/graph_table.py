"""The knowledge graph as a table that a person can edit."""

import csv
from collections import Counter
from pathlib import Path
from typing import TextIO

from kgrrg.trainer.data.tables import read_table
from kgrrg.trainer.errors import DataError
from kgrrg_sdk.assessment import Triplet
from kgrrg_sdk.knowledge.base import RELATIONS, KnowledgeGraph

_COLUMNS = ("source", "relation", "target")


def write_graph(graph: KnowledgeGraph, file: TextIO) -> None:
    """A row for each triplet, with the number of reports that state it."""
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow([*_COLUMNS, "reports"])
    writer.writerows([*triplet, count] for triplet, count in graph.counts().items())


def read_graph(path: Path, default_count: int) -> Counter[Triplet]:
    """A row without `reports` gets `default_count`."""
    counts = Counter[Triplet]()
    for row in read_table(path, _COLUMNS, ["reports"]):
        source, relation, target = (" ".join(row[name].lower().split()) for name in _COLUMNS)
        count, fault = row.get("reports") or str(default_count), None
        if (relation := relation.replace(" ", "_")) not in RELATIONS:
            fault = f"the relation must be one of {', '.join(RELATIONS)}"
        elif not (source[:1].isalnum() and target[:1].isalnum()):
            # So that none is ever a spreadsheet's formula.
            fault = "source and target must start with a letter or a digit"
        elif not (count.isdecimal() and 0 < int(count) < 10**9):
            fault = "reports must be a whole number above 0, or empty"
        if fault:
            raise DataError(f"{path}: in row {row.number}, {fault}")
        triplet = Triplet(source, relation, target)
        counts[triplet] = max(counts[triplet], int(count))
    if not counts:
        raise DataError(f"{path}: the table has no triplets")
    return counts
