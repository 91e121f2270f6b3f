"""R2Gen's `annotation.json`, with its `images` folder beside it."""

from pathlib import Path

import msgspec

from kgrrg.trainer.data.entries import Entry, Unusable, assemble
from kgrrg.trainer.data.iu import IU
from kgrrg.trainer.data.mimic import MIMIC
from kgrrg.trainer.data.screening import screen
from kgrrg.trainer.data.study import UNSTATED_LICENCE, DataSet
from kgrrg.trainer.data.tables import given
from kgrrg.trainer.errors import DataError
from kgrrg_sdk.text.sections import cut_sections


class _Example(msgspec.Struct):
    """An Indiana example is a study. A MIMIC one is an image, and names its study and patient."""

    id: str | int
    report: str
    image_path: list[str]
    study_id: str | int | None = None
    subject_id: str | int | None = None


def load_r2gen(path: Path) -> DataSet:
    """The studies of the file, which gives neither views nor labels."""
    try:
        splits = msgspec.json.decode(path.read_text("utf-8-sig"), type=dict[str, list[_Example]])
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise DataError(f"{path}: not in the form of R2Gen's annotation.json ({error})") from error
    entries = [
        Entry(
            place=f"{split}[{number}]",
            study=given(str(example.study_id)) or str(example.id),
            image=path.parent / "images" / image,
            report=cut_sections(given(example.report)),
            patient=given(str(example.subject_id)),
            split=split,
        )
        for split, examples in splits.items()
        for number, example in enumerate(examples)
        for image in example.image_path
    ]
    terms = ("r2gen", "studies in R2Gen's format", UNSTATED_LICENCE)
    if any(entry.study.startswith("CXR") for entry in entries):
        terms = IU
    elif any(entry.patient for entry in entries):
        terms = MIMIC
    unusable = Unusable(path)
    return assemble(terms, screen(entries, unusable), unusable)
