"""A site's own table: a row for each image."""

import re
from dataclasses import replace
from pathlib import Path

from kgrrg.trainer.data.entries import Entry, Unusable, assemble
from kgrrg.trainer.data.screening import screen
from kgrrg.trainer.data.study import UNSTATED_LICENCE, DataSet
from kgrrg.trainer.data.tables import Row, read_table
from kgrrg.trainer.errors import DataError
from kgrrg.trainer.targets.label_columns import LABEL_COLUMNS, labels_of
from kgrrg_sdk.text.sections import cut_sections

VIEWS = {
    **dict.fromkeys(("frontal", "pa", "ap"), "frontal"),
    **dict.fromkeys(("lateral", "lat", "ll", "rl"), "lateral"),
    "": "",
}

_ROUNDED_NUMBER = re.compile(r"\d[.,]\d+E\+\d+", re.IGNORECASE)


def load_site_table(path: Path, with_splits: bool = True) -> DataSet:
    """Image paths are relative to the table. Without `with_splits`, every study is `extra`."""
    optional = ["patient", "view", "split", *LABEL_COLUMNS]
    unusable, entries = Unusable(path), []
    for row in read_table(path, ("study", "image", "report"), optional, tell_unused=True):
        if rounded := [name for name in ("study", "patient") if _ROUNDED_NUMBER.fullmatch(row.get(name, ""))]:
            raise DataError(
                f"{path}: in row {row.number}, a spreadsheet has rounded the {rounded[0]} number, so that others "
                "may now be the same; format that column as text and enter it again"
            )
        if row["study"]:
            entry = _entry_of(row, path.parent, unusable)
            entries.append(entry if with_splits else replace(entry, split="extra"))
        else:
            unusable.add(f"row {row.number}", "the study is empty")
    return DataSet(
        "site", "a site's own studies", UNSTATED_LICENCE, assemble(screen(entries, unusable), unusable)
    )


def _entry_of(row: Row, folder: Path, unusable: Unusable) -> Entry:
    report, place = cut_sections(row["report"]), f"row {row.number}"
    entry = Entry(place, row["study"], None, report, row.get("patient", ""), split=row.get("split", ""))
    try:
        entry = replace(entry, labels=labels_of(row))
        if not row["image"]:
            raise ValueError("the image is empty")
        if (view := VIEWS.get(row.get("view", "").lower())) is None:
            raise ValueError(f"the view is {row['view'][:20]!r}; use frontal, lateral, PA, AP or nothing")
    except ValueError as error:
        unusable.add(place, str(error))
        return entry
    return replace(entry, image=folder / row["image"].replace("\\", "/"), view=view)
