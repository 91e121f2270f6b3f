"""Read from report text which findings it asserts and which it denies."""

import re
from functools import lru_cache
from typing import NamedTuple

from kgrrg_sdk.findings.schema import with_implied
from kgrrg_sdk.text.negation import Status, status_of
from kgrrg_sdk.text.sentences import split_sentences

_HEART = r"(?:heart|cardiac (?:silhouette|size|shadow|contour)s?|cardio ?mediastinal silhouette)"
_VESSELS = r"(?:vascular(?:ity)?|vasculature|venous|vessels)"
_MENTIONS = {
    "enlarged_cardiomediastinum": r"mediastinal (?:widening|enlargement|prominence)"
    r"|(?:widen\w+|prominence|prominent)(?: of)?(?: the)?(?: \w+)? mediastinum"
    r"|mediastinum (?:\w+ ){0,2}widened",
    "cardiomegaly": rf"cardiomegaly|cardiac enlargement|enlarge\w+(?: of)?(?: the)? {_HEART}"
    rf"|{_HEART} (?:(?!normal|with |and )[\w-]+ ){{0,6}}?(?:enlarged|large|enlargement)(?! \w*(?:pulm|hil))"
    rf"|{_HEART} .*normal (?:or|to) (?:\w+ )?enlarged|borderline heart|heart (?:size )?(?:is )?borderline",
    "lung_lesion": r"(?<!calcified )(?:nodules?|mass(?:es)?)|nodular (?:opacit|densit)\w+|cavitary lesions?",
    "opacity": r"opacit(?:y|ies)|opacification|infiltrat\w+|air ?space (?:disease|process)",
    "edema": r"(?<!tissue )edema|vascular congestive|cephalization"
    rf"|(?:congestion|{_VESSELS} (?:engorgement|redistribution))(?! (?:is|are|appears?) within)",
    "consolidation": r"consolidat\w+",
    "pneumonia": r"pneumonias?",
    "atelectasis": r"atelecta\w+|(?:lobe|lobar|lung) collapse|collapse of (?:\w+ ){1,5}?(?:lobes?|lung)",
    "pneumothorax": r"\w*pneumothora\w+|pleural air",
    "effusion": r"(?<!pericardial )(?<!joint )effusions?|pleural fluid",
    "pleural_other": r"pleural(?:-parenchymal)? (?:thickening|scar\w*|plaques?|calcifications?|capping)",
    "fracture": r"fractures?",
    "support_devices": r"catheters?|tubes?|picc|pacemaker|pacer|a?icd|defibrillator|stents?|stimulator"
    r"|generator|(?:central|venous|jugular|subclavian) line"
    r"|valve (?:replacement|prosthesis)|prosthetic valve",
}
# Words of normality that deny a finding without naming it.
_NORMAL = r"(?:normal|unremarkable)"
_CLEAR_LUNGS = r"lungs? (?:[\w-]+ ){0,4}(?<!otherwise )clear(?! of)|clear lungs"
_CLEAR_PLEURA = rf"pleural? (?:spaces? )?(?:\w+ )?(?:clear|{_NORMAL})"
_BONES = r"(?:bony|osseous|skeletal|bones?|ribs?)"
_NORMALITY = {
    "enlarged_cardiomediastinum": rf"\w*mediastin\w+.* {_NORMAL}|{_NORMAL} (?:\w+ ){{0,3}}\w*mediastin\w+",
    "cardiomegaly": rf"(?:{_HEART}|cardiac and mediastinal|cardio ?mediastinal).* {_NORMAL}"
    rf"|{_NORMAL}[\w-]* (?:\w+ )?(?:heart|cardiac|cardiomediastinal)",
    **dict.fromkeys(("lung_lesion", "opacity", "consolidation", "pneumonia", "atelectasis"), _CLEAR_LUNGS),
    "edema": rf"{_VESSELS} (?:\w+ ){{0,3}}{_NORMAL}|{_NORMAL} (?:\w+ ){{0,4}}{_VESSELS}|{_CLEAR_LUNGS}",
    **dict.fromkeys(("pneumothorax", "effusion", "pleural_other"), _CLEAR_PLEURA),
    "fracture": rf"{_BONES} .*(?:intact|{_NORMAL}|without acute)"
    rf"|no (?:\w+ ){{0,2}}{_BONES} (?:abnormal|finding)\w+",
}
_MENTION_PATTERNS = {label: re.compile(rf"\b(?:{pattern})\b") for label, pattern in _MENTIONS.items()}
_NORMALITY_PATTERNS = {label: re.compile(rf"\b(?:{pattern})\b") for label, pattern in _NORMALITY.items()}


class Claims(NamedTuple):
    """A hedged finding counts as asserted, as it does in the Indiana collection's codes."""

    asserted: frozenset[str]
    denied: frozenset[str]

    @property
    def subjects(self) -> frozenset[str]:
        """Every finding that is spoken of."""
        return self.asserted | self.denied


@lru_cache(maxsize=8192)
def sentence_claims(tokens: tuple[str, ...]) -> Claims:
    """What one sentence says."""
    sentence = " ".join(tokens)
    asserted: set[str] = set()
    denied: set[str] = set()
    for label, pattern in _MENTION_PATTERNS.items():
        # A differential diagnosis lists possible causes, and claims none of them.
        for mention in pattern.finditer(sentence.partition(" differential ")[0]):
            # From the last word, so that the "not" of "the heart is not enlarged" comes before it.
            last_word = sentence.rfind(" ", 0, mention.end()) + 1
            absent = status_of(sentence, last_word, mention.end()) is Status.ABSENT
            (denied if absent else asserted).add(label)
    denied.update(label for label, pattern in _NORMALITY_PATTERNS.items() if pattern.search(sentence))
    if "opacity" in denied:
        denied |= {"consolidation", "pneumonia"}
    positive = with_implied(asserted)
    return Claims(positive, frozenset(denied) - positive)


def asserted_findings(text: str) -> frozenset[str]:
    """The findings that any sentence of `text` asserts."""
    return frozenset().union(*(sentence_claims(sentence).asserted for sentence in split_sentences(text)))
