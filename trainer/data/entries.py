"""From what any format says of each image, to studies."""

import hashlib
import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from kgrrg.trainer.data.study import Study
from kgrrg.trainer.errors import DataError
from kgrrg_sdk.findings.schema import with_implied
from kgrrg_sdk.text.labeller import asserted_findings
from kgrrg_sdk.text.sections import Sections

logger = logging.getLogger(__name__)

_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    "extra": "extra",
}
_TENTHS = ("val", "test", *["train"] * 8)
_LEAST_HELD_OUT = 2


@dataclass(frozen=True, slots=True)
class Entry:
    """One image. `place` says where a person finds it in the source, such as "row 7". Unknown is empty."""

    place: str
    study: str
    image: Path | None  # None if it cannot be used. The rest still counts for its study.
    report: Sections
    patient: str = ""
    view: str = ""  # frontal or lateral
    split: str = ""
    labels: Mapping[str, bool] = field(default_factory=dict)  # those that it lacks are read from the report
    codes: frozenset[str] = frozenset()


class Unusable:
    """What is left out, and why. It names places and files, never a patient or a report's words."""

    def __init__(self, source: Path) -> None:
        self.source, self._faults = source, list[str]()

    def add(self, place: str, fault: str) -> None:
        """Note one."""
        self._faults.append(f"{place}: {fault}")

    def tell(self) -> None:
        """List them all."""
        if self._faults:
            faults = sorted(self._faults, key=lambda fault: [int(n) for n in re.findall(r"\d+", fault)[:1]])
            logger.warning("\n  ".join([f"{self.source}: these are left out:", *faults]))


def assemble(entries: Iterable[Entry], unusable: Unusable) -> tuple[Study, ...]:
    """Group images whose view is known into studies, each with a split. What is left out is listed."""
    grouped = defaultdict(list)
    for entry in entries:
        grouped[entry.study].append(entry)
    studies, places = [], {}
    for group in grouped.values():
        if not any(entry.image for entry in group):
            continue  # Each has been listed.
        if fault := _fault_of(group):
            unusable.add(", ".join(dict.fromkeys(entry.place for entry in group)), fault)
        else:
            studies.append(_study_of(group, unusable.source))
            places[group[0].study] = group[0].place
    unusable.tell()
    if not studies:
        raise DataError(f"{unusable.source}: no study can be used")
    if wordless := sum(not study.findings_text for study in studies):
        logger.info(
            "%d of %d studies have no findings section, and teach labels alone", wordless, len(studies)
        )
    return tuple(_with_splits(studies, places, unusable.source))


def _fault_of(group: Sequence[Entry]) -> str | None:
    if not any(any(entry.report) or entry.labels for entry in group):
        return "the study has no labels, and no report with findings or an impression"
    for name in ("report", "patient"):
        if len({value for entry in group if any(value := getattr(entry, name))}) > 1:
            return f"one study has more than one {name}"
    return None


def _study_of(group: Sequence[Entry], source: Path) -> Study:
    first, report = group[0], max((entry.report for entry in group), key=any)
    splits = set()
    for entry in group:
        if entry.split and entry.split.lower() not in _SPLITS:
            raise DataError(f"{source}: {entry.place} has the split {entry.split!r}; use train, val or test")
        splits.add(_SPLITS.get(entry.split.lower(), ""))
    if len(splits - {""}) > 1:
        raise DataError(f"{source}: the study of {first.place} is in more than one split")
    stated = asserted_findings(f"{report.findings}. {report.impression}")
    given = {name for entry in group for name in entry.labels}
    marked = {name for entry in group for name, present in entry.labels.items() if present}
    frontals, laterals = (
        tuple(dict.fromkeys(entry.image for entry in group if entry.image and entry.view == view))
        for view in ("frontal", "lateral")
    )
    return Study(
        id=first.study,
        patient=max(entry.patient for entry in group) or f"of study {first.study}",
        split=max(splits),
        frontals=frontals,
        laterals=laterals,
        findings_text=report.findings,
        impression=report.impression,
        labels=with_implied(marked | (stated - given)),
        codes=first.codes,
    )


def _with_splits(studies: list[Study], places: Mapping[str, str], source: Path) -> list[Study]:
    if not any(study.split for study in studies):
        split_of = _split_patients({study.patient for study in studies})
        owner: dict[Path, str] = {}
        for study in studies:
            for path in study.frontals + study.laterals:  # Two that share an image go to one side.
                split_of[study.patient] = split_of[owner.setdefault(path, study.patient)]
        studies = [replace(study, split=split_of[study.patient]) for study in studies]
    first_with: dict[object, Study] = {}
    for study in studies:
        if not study.split:
            raise DataError(f"{source}: {places[study.id]} has no split; give every study one, or none")
        for shared in (study.patient, *study.frontals, *study.laterals):
            other = first_with.setdefault(shared, study)
            if other.split != study.split and {other.split, study.split} != {"train", "extra"}:
                raise DataError(
                    f"{source}: {places[other.id]} ({other.split}) and {places[study.id]} ({study.split}) are of "
                    f"one {'image' if isinstance(shared, Path) else 'patient'}, which would leak between splits"
                )
    return studies


def _split_patients(patients: set[str]) -> dict[str, str]:
    """By a hash of the patient, so that people stay on their side when the table grows."""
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
