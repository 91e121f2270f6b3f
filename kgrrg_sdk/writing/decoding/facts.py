"""The decoder's finding tokens in the plain style: one number for all that a text says of each finding."""

import math
from collections.abc import Iterable
from typing import get_args

import numpy as np

from kgrrg_sdk.arrays import Integers
from kgrrg_sdk.assessment import Assessment, Finding, Side, Zone
from kgrrg_sdk.schema import Schema, Severity
from kgrrg_sdk.writing.plan import Plan

#: In the free style a token is 0 for absent, or 1 for present.
UNSAID, DENIED, HEDGED, STATED = range(2, 6)
_DETAILS = {"side": get_args(Side), "zone": get_args(Zone), "severity": get_args(Severity)}
#: A token's digits, the lowest first: its state, and then each detail, with 0 for none.
BASES = (STATED + 1, *(1 + len(values) for values in _DETAILS.values()))


def tokens_of(plan: Plan, assessment: Assessment) -> Integers:
    """For all that `plan` speaks of."""
    return fact_tokens((assessment[name] for point in plan for name in point.findings), assessment.schema)


def fact_tokens(said: Iterable[Finding], schema: Schema) -> Integers:
    """For each label. Those that are not `said` are `UNSAID`."""
    tokens = {finding.name: _token(finding) for finding in said}
    return np.array([tokens.get(name, UNSAID) for name in schema.names], np.int64)


def _token(finding: Finding) -> int:
    state = DENIED if finding.call == "absent" else HEDGED if finding.hedged else STATED
    details = ((None, *values).index(getattr(finding, name)) for name, values in _DETAILS.items())
    return sum(digit * math.prod(BASES[:place]) for place, digit in enumerate((state, *details)))
