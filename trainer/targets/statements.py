"""Plain sentences for what the image shows.

Reports give each finding a side, a site and a cause, and each catheter a tip. The image encoder tells left
from right no better than chance, so a decoder that learnt those sentences would invent such details.
"""

import re
from collections.abc import Iterable

from kgrrg.trainer.targets.sentences import Sentence
from kgrrg_sdk.findings.schema import LABELS
from kgrrg_sdk.text.entities import find_mentions
from kgrrg_sdk.text.labeller import sentence_claims

_FINDINGS = {
    "enlarged_cardiomediastinum": "the mediastinum is widened",
    "cardiomegaly": "the heart is enlarged",
    "lung_lesion": "there is a lung nodule or mass",
    "opacity": "there is pulmonary opacity",
    "edema": "there is pulmonary vascular congestion or edema",
    "consolidation": "there is consolidation",
    "pneumonia": "this may represent pneumonia",
    "atelectasis": "there is atelectasis",
    "pneumothorax": "there is a pneumothorax",
    "effusion": "there is a pleural effusion",
    "pleural_other": "there is pleural thickening",
    "fracture": "there is a fracture",
    "support_devices": "a catheter , tube or other device is present",
}
_MILD_CARDIOMEGALY = "the heart is mildly enlarged"
_MILD = re.compile(r"\b(?:mild|borderline|slight|minimal)")
# No label stands for this, so the decoder must read it from the image.
_HYPERINFLATION = "the lungs are hyperexpanded"


def finding_statements(findings: frozenset[str], report: Iterable[Sentence] = ()) -> list[Sentence]:
    """A sentence for each of `findings`, in the order of the labels. `report` may grade the heart."""
    wording = dict(_FINDINGS)
    if any("cardiomegaly" in sentence_claims(s).asserted and _MILD.search(" ".join(s)) for s in report):
        wording["cardiomegaly"] = _MILD_CARDIOMEGALY
    return [tuple(wording[name].split()) for name in LABELS if name in findings]


def observation_statements(report: Iterable[Sentence]) -> list[Sentence]:
    """A sentence for hyperinflation, if `report` states it."""
    said = {mention.entity for sentence in report for mention in find_mentions(sentence)}
    return [tuple(_HYPERINFLATION.split())] if "hyperinflation" in said else []
