"""Make a split by patient, or check that a given one does not leak."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from kgrrg.trainer.data.study import Study
from kgrrg.trainer.errors import DataError

#: The side of each split. The greater is held out from more choices.
SIDES = {"train": 0, "extra": 0, "val": 1, "test": 2}

_TENTHS = ("val", "test", *["train"] * 8)
_LEAST_HELD_OUT = 2


def with_made_split(studies: Sequence[Study]) -> list[Study]:
    """Split by a hash of the patient, so that people stay on their side when the table grows."""
    first_of = linked_patients(studies, {path: _file(path) for s in studies for path in s.images})
    split_of = _split_patients(set(first_of.values()))
    return [replace(study, split=split_of[first_of[study.patient]]) for study in studies]


def linked_patients(studies: Sequence[Study], files: Mapping[Path, str]) -> dict[str, str]:
    """For each patient, the first one that a chain of shared images leads to. `files` tells images apart."""
    from scipy.cluster.hierarchy import DisjointSet  # a plain install can read a given split without it

    groups, owner = DisjointSet(study.patient for study in studies), dict[str, str]()
    for study in studies:
        for path in study.images:
            groups.merge(study.patient, owner.setdefault(files[path], study.patient))
    first: dict[str, str] = {}
    return {study.patient: first.setdefault(groups[study.patient], study.patient) for study in studies}


def check_split(studies: Sequence[Study], places: Mapping[str, str], source: Path) -> None:
    """Raise `DataError` if a study has no split, or a patient or an image is on two sides."""
    first_with: dict[tuple[str, str], Study] = {}
    for study in studies:
        if not study.split:
            raise DataError(f"{source}: {places[study.id]} has no split; give every study one, or none")
        for shared in (
            ("patient", study.patient),
            *(("image", _file(path)) for path in study.images),
        ):
            other = first_with.setdefault(shared, study)
            if SIDES[other.split] != SIDES[study.split]:
                raise DataError(
                    f"{source}: {places[other.id]} ({other.split}) and {places[study.id]} ({study.split}) are of "
                    f"one {shared[0]}, which would leak between splits"
                )


def _file(path: Path) -> str:
    return os.path.normpath(path.absolute())


def _split_patients(patients: set[str]) -> dict[str, str]:
    hashes = {patient: int.from_bytes(hashlib.sha256(patient.encode()).digest()[:8]) for patient in patients}
    split_of = {
        patient: _TENTHS[hashes[patient] % 10] for patient in sorted(patients, key=hashes.__getitem__)
    }
    # Chance can leave a small table with no one to validate or test on.
    for split in ("val", "test"):
        spare = [patient for patient in split_of if split_of[patient] == "train"][_LEAST_HELD_OUT:]
        lacking = max(0, _LEAST_HELD_OUT - list(split_of.values()).count(split))
        split_of.update(dict.fromkeys(spare[:lacking], split))
    return split_of
