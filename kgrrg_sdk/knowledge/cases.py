"""Labelled studies, searched finding by finding: for evidence, and to correct probabilities at a new site."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from kgrrg_sdk.arrays import Floats, Integers

_UNKNOWN = -1
_LOGIT_LIMIT = 12
_WINDOW = 300  # cases that are weighed, so that a search costs the same however many there are
# The differences that each make a case 0.6 times as similar: in the finding's log-odds, in those of the findings
# that the graph relates to it, and in its place.
_OWN_SCALE, _RELATED_SCALE, _PLACE_SCALE = 1.0, 2.0, 0.3
_DOUBT = 3.0  # imagined studies that agree with the model, which real ones must outweigh


def log_odds(probabilities: Floats) -> Floats:
    """Kept finite."""
    with np.errstate(divide="ignore"):
        return np.clip(np.log(probabilities) - np.log1p(-probabilities), -_LOGIT_LIMIT, _LOGIT_LIMIT)


@dataclass(frozen=True)
class Cases:
    """What the model made of each study, and what the study has."""

    case_ids: NDArray[np.str_]
    case_logits: NDArray[np.float16]  # [cases, labels]: calibrated log-odds
    case_places: NDArray[np.uint8]  # [cases, labels, 2]: each map's centre, in 255ths
    case_labels: NDArray[np.int8]  # [cases, labels]: 1, 0, or -1 if unknown
    case_added: NDArray[np.bool_]  # by `kgrrg index`, so neither trained nor calibrated on

    @classmethod
    def of(
        cls, ids: Sequence[str], probabilities: Floats, places: Floats, labels: Floats, added: bool
    ) -> "Cases":
        """`places` are fractions, and an unknown label is NaN."""
        return cls(
            np.array(ids, str),
            log_odds(probabilities).astype(np.float16),
            np.rint(255 * places).astype(np.uint8),
            np.nan_to_num(labels, nan=_UNKNOWN).astype(np.int8),
            np.full(len(ids), added),
        )

    def without(self, ids: Collection[str]) -> "Cases":
        """Less these studies."""
        kept = np.array([name not in ids for name in self.case_ids.tolist()], bool)
        arrays = [getattr(self, item.name)[kept] for item in fields(self)]
        return Cases(np.array(arrays[0].tolist(), str), *arrays[1:])  # no wider than the ids that stay

    def joined(self, more: "Cases") -> "Cases":
        """With `more`, which replace any of the same id."""
        old = self.without(set(more.case_ids.tolist()))
        return Cases(*(np.concatenate([getattr(old, f.name), getattr(more, f.name)]) for f in fields(self)))


class CaseSearch:
    """Finds the cases that are most like a study in one finding's own features."""

    def __init__(self, cases: Cases) -> None:
        self.cases = cases
        self._sorted: dict[tuple[int, str], tuple[Integers, Floats]] = {}

    @cached_property
    def has_added(self) -> bool:
        """Whether a site has indexed any."""
        return bool(self.cases.case_added.any())

    def similar(
        self, label: int, among: str, related: Sequence[int], logits: Floats, places: Floats
    ) -> tuple[Integers, Floats]:
        """Rows and similarities, in no order. `among` is "known", "present" or "added"."""
        rows, own = self._by_logit(label, among)
        start = max(0, min(len(rows) - _WINDOW, int(np.searchsorted(own, logits[label])) - _WINDOW // 2))
        rows, gaps = rows[start : start + _WINDOW], own[start : start + _WINDOW] - logits[label]
        moved = self.cases.case_places[rows, label] / 255 - places[label]
        distances = (gaps / _OWN_SCALE) ** 2 + (moved[:, 0] ** 2 + moved[:, 1] ** 2) / _PLACE_SCALE**2
        if related:
            others = self.cases.case_logits[rows][:, related] - logits[list(related)]
            distances += (others**2).mean(axis=1) / _RELATED_SCALE**2
        return rows, np.exp(-distances / 2).astype(np.float32)

    def correction(self, label: int, related: Sequence[int], logits: Floats, places: Floats) -> float:
        """To the log-odds: how much more often than the model said the site's similar studies had the finding."""
        rows, weights = self.similar(label, "added", related, logits, places)
        said = 1 / (1 + np.exp(-self.cases.case_logits[rows, label].astype(np.float32)))
        had = self.cases.case_labels[rows, label]
        # The log of observed over expected, for those with it and those without. Both start from agreement.
        counts = [(weights * side).sum() + _DOUBT for side in (had, said, 1 - said, 1 - had)]
        return float(np.log(counts[0] / counts[1] * counts[2] / counts[3]))

    def _by_logit(self, label: int, among: str) -> tuple[Integers, Floats]:
        if (label, among) not in self._sorted:
            labels = self.cases.case_labels[:, label]
            chosen = labels == 1 if among == "present" else labels != _UNKNOWN
            rows = np.flatnonzero(chosen & self.cases.case_added if among == "added" else chosen)
            own = self.cases.case_logits[rows, label].astype(np.float32)
            order = np.argsort(own, kind="stable")
            self._sorted[label, among] = rows[order], own[order]
        return self._sorted[label, among]
