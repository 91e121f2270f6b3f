"""Whether a sentence affirms, denies or hedges what it mentions."""

import re
from enum import StrEnum


class Status(StrEnum):
    """What a report says of an entity."""

    PRESENT = "present"
    ABSENT = "absent"
    UNCERTAIN = "uncertain"


# These open with a negation and deny no finding.
_FALSE_DENIAL = re.compile(
    r"\b(?:no|without|not) (?:\w+ ){0,2}?(?:changed?|increase|progression|worsening)\b(?: in| of)?"
    r"|\b(?:not|cannot)(?: be)?(?: \w+ly)? (?:excluded?|ruled? out)\b"
)
_DENIAL_BEFORE = re.compile(
    r"\b(?:no|not|nor|neither|without|negative for|free of|clear of|absence of|resolution of|resolved"
    r"|removal of|clearing of|rather than)\b"
)
_DENIAL_AFTER = re.compile(
    r"(?:\w+ ){0,4}?(?:(?:has|have|is|are|been|now) )+(?:resolved|cleared|removed|absent"
    r"|(?:not|no longer) (?:\w+ )?(?:seen|identified|present|visualized|visible|evident|appreciated))\b"
)
_HEDGE_BEFORE = re.compile(
    r"\b(?:may|might|could|possibl[ey]|probabl[ey]|likely|question\w*|suggest\w*|suspect\w*|suspicious"
    r"|concern\w*|versus|favor\w*|differential|exclude)\b"
)
_HEDGE_AFTER = re.compile(r"\b(?:versus|excluded|ruled out|is possible|is suspected)\b")
_CLAUSE_BREAK = re.compile(
    r"\b(?:but|however|although|though|except|aside from|apart from|other than|otherwise|which)\b"
    r"|(?:,|\band) there (?:is|are)\b|, (?:with|stable|mild|small)\b(?!.*\bor\b)"
)


def status_of(sentence: str, start: int, end: int) -> Status:
    """The status of `sentence[start:end]`. The sentence is tokens joined by spaces."""
    before, after = sentence[:start], sentence[end:].lstrip()
    breaks = [found.end() for found in _CLAUSE_BREAK.finditer(sentence) if found.end() <= start]
    before = before[breaks[-1] :] if breaks else before
    if _DENIAL_BEFORE.search(_FALSE_DENIAL.sub("", before)) or _DENIAL_AFTER.match(after):
        return Status.ABSENT
    if _HEDGE_BEFORE.search(before) or _HEDGE_AFTER.search(after):
        return Status.UNCERTAIN
    return Status.PRESENT
