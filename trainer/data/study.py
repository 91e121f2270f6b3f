"""What every data set reader returns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kgrrg_sdk.findings.schema import NO_FINDING, STANDARD, Schema

UNSTATED_LICENCE = "not stated by the model's owner"
_AND = "; and "


@dataclass(frozen=True, slots=True)
class Study:
    """One examination, with its labels and perhaps a report."""

    id: str
    patient: str
    split: str  # train, val, test, or extra: trained on, but outside the scoring protocol's vocabulary
    frontals: tuple[Path, ...]
    laterals: tuple[Path, ...]
    findings_text: str
    impression: str
    labels: frozenset[str]  # the findings that are present; `no_finding` follows from them
    codes: frozenset[str]  # finer terms, used as extra targets for the vision encoder
    unknown: frozenset[str] = frozenset()  # the findings that are neither present nor absent

    @property
    def views(self) -> tuple[Path, ...]:
        """The first frontal and the first lateral image, where the study has them."""
        return self.frontals[:1] + self.laterals[:1]

    def label_row(self, schema: Schema) -> list[float]:
        """For each label of `schema`: 1 if it is present, 0 if it is absent, and NaN if it is unknown."""
        unknown = self.unknown
        if schema.is_normal(self.labels) and not schema.is_normal(unknown):
            unknown |= {NO_FINDING}
        flags = zip(schema.names, schema.flags(self.labels), strict=True)
        return [math.nan if name in unknown else float(flag) for name, flag in flags]


@dataclass(frozen=True)
class DataSet:
    """Studies, and the terms that a model trained on them inherits."""

    name: str
    description: str
    licence: str
    studies: tuple[Study, ...]
    schema: Schema = STANDARD

    @staticmethod
    def joined(datasets: Sequence["DataSet"]) -> "DataSet":
        """Several as one. Each study is unknown for the findings that its own set lacks."""
        if len(datasets) == 1:
            return datasets[0]
        schema = datasets[0].schema.extended(finding for data in datasets for finding in data.schema)
        studies: dict[str, Study] = {}
        for number, data in enumerate(datasets, start=1):
            lacking = frozenset(schema.names) - frozenset(data.schema.names)
            for study in data.studies:
                name = f"{number}:{study.id}" if study.id in studies else study.id
                patient = f"{number}:{study.patient}"
                studies[name] = replace(study, id=name, patient=patient, unknown=study.unknown | lacking)
        return DataSet(
            "+".join(dict.fromkeys(data.name for data in datasets)),
            _AND.join(dict.fromkeys(data.description for data in datasets)),
            UNSTATED_LICENCE,
            tuple(studies.values()),
            schema,
        ).under(_AND.join(data.licence for data in datasets))

    def split(self, *names: str) -> list[Study]:
        """The studies of the named splits, in order."""
        return [study for study in self.studies if study.split in names]

    def with_frontals(self, *names: str) -> list[Study]:
        """Those of them that a report can be drafted for."""
        return [study for study in self.split(*names) if study.frontals]

    def under(self, licence: str | None) -> "DataSet":
        """The same studies under `licence` as well. Terms that are already stated cannot be shed."""
        parts = (part for text in (licence or "", self.licence) for part in text.split(_AND))
        terms = [part for part in dict.fromkeys(parts) if part not in ("", UNSTATED_LICENCE)]
        return replace(self, licence=_AND.join(terms) or UNSTATED_LICENCE)

    @property
    def training(self) -> list[Study]:
        """Every study that a model may learn from."""
        return self.split("train", "extra")
