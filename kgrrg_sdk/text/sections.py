"""Cut a full report into its sections."""

import re
from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

_FINDINGS = r"findings?|observations?|description|report"
_IMPRESSION = (
    r"findings? (?:and|&|/) impressions?|findings?/impressions?|impressions?|conclusions?|opinion|summary"
)
_OTHER = (
    r"clinical \w+|history|indications?|question|reason(?: for \w+)?"
    r"|comparisons?|technique|exam(?:ination)?|procedure|study|recommendation(?:s|\(s\))?|notification"
    r"|addendum|wet read|(?:electronically )?(?:signed|dictated|reported) by|patient(?: name| id)?|name|dob|mrn"
)
_NAME = re.compile(
    rf"\b(?:(?P<impression>{_IMPRESSION})|(?P<findings>{_FINDINGS})|{_OTHER})(?!\w)", re.IGNORECASE
)
_MARK = re.compile(r"[ \t]*(?:(?P<colon>:)|(?P<dash>[-–](?=\s))|(?P<alone>\r?$))?", re.MULTILINE)
_BLANK_LINE = re.compile(r"\n\s*\n")
_SIGNATURE = re.compile(
    r"\b(?:electronically signed|(?:signed|dictated|reported) by)\b.*", re.IGNORECASE | re.DOTALL
)


class Sections(NamedTuple):
    """The two that describe the image. History and indication name diseases that it need not show."""

    findings: str
    impression: str


class _Heading(NamedTuple):
    kind: str | None  # a field of `Sections`
    start: int
    end: int


def cut_sections(report: str) -> Sections:
    """Without a heading for the findings, they are the paragraphs before the impression that have no heading."""
    headings = list(_headings(report))
    ends = [heading.start for heading in headings] + [len(report)]
    parts = [
        (heading.kind, report[heading.end : end]) for heading, end in zip(headings, ends[1:], strict=True)
    ]
    findings, impression = ([text for kind, text in parts if kind == name] for name in Sections._fields)
    if not any(map(str.strip, findings)):
        opening = report[: ends[0]]
        findings = [opening] if not headings or "." in opening else []  # "FINAL REPORT" has no sentence
        for _, text in takewhile(lambda part: part[0] != "impression", parts):
            findings += _BLANK_LINE.split(text.strip())[1:]
    return Sections(
        *(
            " ".join(" ".join(_SIGNATURE.sub("", t) for t in texts).split())
            for texts in (findings, impression)
        )
    )


def _headings(report: str) -> Iterator[_Heading]:
    """The same words occur in prose, as in "since the prior study: a new effusion"."""
    for name in _NAME.finditer(report):
        mark, before = _MARK.match(report, name.end()), report[: name.start()].rstrip(" \t")
        assert mark
        opens_line = before[-1:] in ("", "\n")
        opens_sentence = opens_line or before[-1] in ".?"
        if mark["colon"]:
            is_heading = opens_sentence or name[0][0].isupper() or bool(name.lastgroup)
        elif mark["alone"] is not None:
            is_heading = opens_line
        else:
            is_heading = opens_sentence and bool(mark["dash"] or (name[0].isupper() and not report.isupper()))
        if is_heading:
            yield _Heading(name.lastgroup, name.start(), mark.end())
