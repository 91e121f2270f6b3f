"""Undo a report's layout: bullets, list numbers and hard wraps. Letter case is never a clue."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import pairwise

from kgrrg_sdk.text.grammar import (
    ANATOMY,
    ANSWER,
    CONTINUING,
    DANGLING,
    MODIFIERS,
    OBSERVATIONS,
    is_attributive,
    without_contractions,
)
from kgrrg_sdk.text.lexicon import NORMAL_TERMS

_CHARACTERS = {
    **dict.fromkeys(map(ord, "\u00ad\u200b\u200c\u200d\u2060\ufeff*"), ""),
    **dict.fromkeys(map(ord, "\u2010\u2011\u2012\u2212"), "-"),
    **dict.fromkeys(map(ord, "\u2018\u2019\u02bc`"), "'"),
    **dict.fromkeys(map(ord, "•·‣⁃◦▪▫■●○►▸➢➤\uf0a7\uf0b7"), "\n- "),  # noqa: RUF001
    ord("—"): " - ",
}
# What an export leaves of line ends and formatting. In "of ~3 cm" the tilde means "about".
_ESCAPES = (
    (r"(?i)\\(?:E\\)?(?:\.(?:br|sp ?\d*|ce)|X(?:0[AD])+)\\(?:E\\)?|(?:\\r)?\\n(?!\\)|<br ?/?>", "\n"),
    (r"\\T\\", "&"),
    (r"\\(?:[HNRS]|\.(?:fi|nf|in|ti|sk) ?[+-]?\d*)\\|_x000D_", " "),
    (r"(?<![ (])~|~(?! ?\d)|~(?= ?\d{1,2}[.)] )|(?<=\. )~", "\n"),
)
# Shorthand that would pass for a bullet or a heading.
_SHORTHAND = (
    (r"(?i) ?[-–\u2010-\u2012\u2212]ve\b", " negative"),
    (r"(?i) ?\+ve\b", " positive"),
    (
        r"(?i)\b(?:(?:pertinent|relevant|significant|important) )?(negative|positive)(?:s| findings)"
        r"(?: ?:| [-–](?= )| include\b:?)",
        r"\1 for:",
    ),
    (r"(?im)(?:^|(?<=\. ))(?:absent|not (?:seen|present|identified)) ?:", "Negative for:"),
)
_BULLET = (
    r"(?i)(?:[^\w\s(\[?,.:;&/]+|\(?\d{1,2}(?:\)|\.(?!\d)| ?-(?= ))|\(?(?:[a-h]|[ivx]{1,4})[.)](?= )|o(?= )) ?"
)
_LABEL = r"[^\W\d][\w ,/&()-]{0,40}(?::(?!\d)| - |\? )"
_LEAD_IN = r"\b(?:no|negative|without|free|absence|none)\b(?:[^.:]{0,40}\b(?:of|for|following))? ?:$"
_STOP = r"[.!;](?!\d)"
_WORD = r"[^\W_]+(?:[-/][^\W_]+)*-?|[,&/]"
# An adjective or a place ends a statement in "the heart is enlarged" and "at the left base".
_PREDICATE = (
    r"\S+ (?:normal|unremarkable|clear|intact|stable|unchanged|enlarged|widened|resolved|removed|improved|absent"
    r"|present|negative|positive|noted|identified|visuali[sz]ed|appreciated|demonstrated|excluded|evident"
    r"|suspected|available|bilaterally|removal)$"
)
_PLACE = (
    r"\b(?<!change )(?:on|in|at|within|over) (?:the|both|either) (?:\S+ ){0,3}"
    r"(?:left|right|lobes?|bases?|apex|apices|lungs?|spine|chest|svc|stomach|carina)$"
)
_OPENERS = frozenset({"no", "there", "the", "a", "an", "possible", "probable", "stable", "persistent"})
_OPEN_PHRASE = frozenset(
    {"no", "without", "w/o", "or", "nor", "and", "versus", "vs", "of", "for", "a", "an", "any"}
)
_TAIL = 160  # characters either side of a line end that decide it
_WRAP_WIDTH = 50  # few programs wrap a line sooner


def plain(text: str) -> str:
    """`text` with one kind of space, dash, bullet and line end, and "-ve" and the like in words."""
    text = unicodedata.normalize("NFKC", re.sub(r"[\u0300-\u036f]{4,}", "", text))
    for escape, meaning in _ESCAPES:
        text = re.sub(escape, meaning, text)
    text = re.sub(r"(?m)^([ \t]*)\*(?!\*)", r"\1- ", "\n".join(text.splitlines()))
    for shorthand, words in _SHORTHAND:
        text = re.sub(shorthand, words, text)
    text = re.sub(rf"(?im)(?<=\w)(?:\t|  )[ \t]*(?={ANSWER}\.? ?$)", ": ", text)  # a table's second column
    text = re.sub(r"(?<=\d)–(?=\d)", "-", text.replace(" * ", "\n- "))
    return re.sub(r"–|(?<!-)--+", " - ", text.translate(_CHARACTERS))


def unwrap(text: str) -> list[str]:
    """The lines of `text` as its writer meant them, without bullets. An empty one parts two paragraphs."""
    rows = plain(text).split("\n")
    items = [_without_bullet(" ".join(row.split())) for row in rows]
    stops = _reaches_a_stop(items)
    lines: list[list[str]] = []
    tail, lead_in, width, after_gap = "", "", 0, False
    for row, (is_bullet, item), stopped, in_prose in zip(
        rows, items, stops, _in_prose(rows, items), strict=True
    ):
        if not item:
            after_gap = True
            continue
        head = item[:_TAIL].lower()
        if not after_gap and (lead_in or re.search(_LEAD_IN, tail)) and _is_bare_finding(head):
            is_bullet = True
        if not is_bullet:
            lead_in = ""
        elif re.search(_LEAD_IN, tail):  # "No evidence of:" governs each item under it
            lead_in = tail.rpartition(". ")[2][:-1] + " "
            lines[-1] = [" ".join(lines[-1])[: -len(lead_in)]]
            tail = ""
        is_full = width + 1 + len(item.partition(" ")[0]) > len(row.rstrip())
        if tail.endswith(":"):
            joins = not re.match(_LABEL, head) or not re.search(r"\w", tail)
        elif is_bullet or not tail:
            joins = False
        elif after_gap:
            joins = tail.rpartition(" ")[2] in DANGLING - {"no"} or tail.endswith(",")
        elif in_prose and stopped and not re.search(f"{_STOP}$", tail):
            joins = True
        else:
            joins = _runs_on(tail, head, stopped, width if stopped and is_full else 0)
        if joins:
            lines[-1].append(item)
        else:
            lines += [[], [lead_in + item]] if after_gap and lines else [[lead_in + item]]
        tail = (f"{tail} " * joins + item[-_TAIL:].lower())[-_TAIL:]
        width, after_gap = len(row.rstrip()), False
    return [
        re.sub(r"(?<=[^\W_][-/]) (?=[^\W_])(?!(?i:or|and|to) )", "", " ".join(line)).strip() for line in lines
    ]


def _is_bare_finding(line: str) -> bool:
    """Whether it only names one, as an item of a list does. "Small effusion" says more."""
    *kind, last = line.split()
    return (
        last in OBSERVATIONS
        and last not in NORMAL_TERMS
        and not last.endswith("ed")
        and all(word in ANATOMY or word in ("focal", "acute") for word in kind)
    )


def _without_bullet(row: str) -> tuple[bool, str]:
    bullet = re.match(_BULLET, row)
    return (True, row[bullet.end() :]) if bullet else (False, row)


def _reaches_a_stop(items: list[tuple[bool, str]]) -> list[bool]:
    """For each row, whether a full stop comes before its paragraph or list item ends."""
    reaches, ahead = [], False
    for is_bullet, item in reversed(items):
        ahead = bool(item) and (ahead or bool(re.search(_STOP, item)))
        reaches.append(ahead)
        ahead = ahead and not is_bullet
    return reaches[::-1]


def _in_prose(rows: list[str], items: list[tuple[bool, str]]) -> Iterator[bool]:
    """For each row, whether it continues a paragraph whose shape shows that a program wrapped it."""
    starts = [
        n for n, (is_bullet, item) in enumerate(items) if is_bullet or not item or re.match(_LABEL, item)
    ]
    for start, end in pairwise(sorted({0, *starts, len(rows)})):
        block = [row.rstrip() for row in rows[start:end] if row.strip()]
        width = max(map(len, block), default=0)
        # The first row may have lost its heading, and so look short.
        is_filled = all(
            len(row) + 1 + len(following.split()[0]) > width or row.endswith(".")
            for row, following in pairwise(block[1:])
        )
        is_prose = (
            len(block) > 2 and is_filled and any(re.search(r"[^\W\d]\. +\w", row) for row in block[:-1])
        )
        yield from (is_prose and n > start + (len(block[0]) < width // 2) for n in range(start, end))


def _runs_on(line: str, following: str, stopped: bool, wrapped_at: int) -> bool:
    """Whether the sentence that ends `line` goes on. `wrapped_at` is 0 unless the line is full, as in prose."""
    sentence = re.split(r"[.!;:](?!\d)", re.sub(r"\b(vs|neg|e\.g|i\.e)\.", r"\1", line))[-1]
    before, after = (re.findall(_WORD, without_contractions(text)) for text in (sentence, following))
    if following[0] in ":,.;":
        return True
    if not before or not after:
        return False
    last, first, is_field = before[-1], after[0], bool(re.match(_LABEL, following))
    if field := re.search(r"(\w*) ?[:?=-] ?no$", line):
        return not is_field and first not in _OPENERS and (field[1] in ANATOMY or wrapped_at > 0)
    # "Visualized ribs ..."
    is_adjective = first.endswith("ed") and len(after) > 1 and is_attributive(after[1])
    is_subject = first in ("removal", "placement", "changes") and after[1:2] == ["of"]
    if last in DANGLING or last.endswith("-") or (first in CONTINUING and not (is_adjective or is_subject)):
        return True
    if re.match(rf"(?:{ANSWER}|resolved|removed)(?:\.|$)", following) and not (first == "no" and stopped):
        return True
    if is_field or sentence.endswith("?"):
        return False
    phrase = " ".join(before)
    is_predicate = re.search(_PREDICATE, phrase) and before[-2] not in _OPEN_PHRASE | {"the", "with", "shows"}
    if is_attributive(last) and not is_predicate and not re.search(_PLACE, phrase):
        opener = next((word for word in reversed(before) if not is_attributive(word)), "no")
        is_open = opener in _OPEN_PHRASE or (opener in (",", "the") and (stopped or "no" in before))
        if (
            last.startswith(("silhouette", "contour"))
            and (first in ANATOMY or len(after) > 2)
            and not wrapped_at
        ):
            return False
        return first not in _OPENERS and (is_open or wrapped_at > 0)
    if not wrapped_at or (is_predicate and not first.endswith(("ly", "ing"))):
        return False
    if re.match(r"(?:(?!no |\w+ly )[\w,-]+ ){1,4}or ", following) and re.search(
        r"\b(?:no|without)\b", phrase
    ):
        return " or " not in phrase  # a list that lacks a comma
    if any(first in words for words in (_OPENERS, MODIFIERS, ANATOMY, OBSERVATIONS)):
        return False
    return wrapped_at >= _WRAP_WIDTH or first.endswith(("ly", "ing", "ed"))
