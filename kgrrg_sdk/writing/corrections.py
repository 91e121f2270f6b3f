"""A draft with a reader's corrections: the assessment follows the reader, and the model's sentences follow that."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

from kgrrg_sdk.assessment import Assessment, looks_enlarged
from kgrrg_sdk.errors import FindingsError
from kgrrg_sdk.report import LONGEST_TEXT, MARK, Draft, Findings, Sentence
from kgrrg_sdk.schema import CARDIOMEGALY, NO_FINDING
from kgrrg_sdk.template import Template
from kgrrg_sdk.text.claims import Claim, Said, read_sentence
from kgrrg_sdk.writing.impression import conclusions_on, impression_of, ratio_sentences
from kgrrg_sdk.writing.phrases import compose, joined, sentences_on
from kgrrg_sdk.writing.plan import are_lungs_clear, called_clear
from kgrrg_sdk.writing.revision import (
    Changes,
    Passage,
    chosen_changes,
    contradicts,
    facts_of,
    read_changes,
    with_changes,
)

# A full stop after a list's number, or within "vs. pneumonia" or "Dr. Lee", ends no sentence.
_SENTENCE = re.compile(
    r"((?:\d{1,2}\. )?\S.*?(?:(?<!\bDr)[.!?]+(?=\s+[^\sa-z])|(?<=\w{4})\.(?=\s)|。|(?=\s*$)))(\s*)",
    re.MULTILINE,
)
_RATIO = re.compile(r"\b(?:ratio|ctr)\b\D{0,30}(?:0?[.,])?(\d+)", re.IGNORECASE)


class _Piece(NamedTuple):
    """A sentence of a passage, and the white space after it."""

    sentence: Sentence
    gap: str
    said: Said | None  # if it is a reader's
    is_new: bool  # in this correction

    @property
    def is_fixed(self) -> bool:
        """Whether words of the reader's would be lost if it were rewritten."""
        return self.said is not None and (self.is_new or self.said.has_detail)

    @property
    def claims(self) -> tuple[Claim, ...]:
        return self.said.claims if self.said else ()


def corrected(
    draft: Draft, template: Template, text: str | None, impression: str | None, findings: Findings | None
) -> Draft:
    """See `Report.edited`."""
    text, impression = _given(text, draft.text), _given(impression, draft.impression)
    if text == "":
        raise ValueError("the text must not be empty")
    before, chosen = chosen_changes(draft.assessment, () if findings is None else findings)
    if text is None and impression is None and all(new == before[name] for name, new in chosen.items()):
        return draft
    concluded = impression_of(draft.assessment, template)
    earlier = [piece.sentence for piece in _pieces(draft.impression, concluded, before)]
    headings = [Sentence(f"{heading}:") for heading in template.headings.values()]
    body = _summing_up(
        _pieces(text or draft.text, [*headings, *draft.sentences], before), before, is_impression=False
    )
    ending = _pieces(draft.impression if impression is None else impression, [*concluded, *earlier], before)
    ending = _summing_up(ending, before, is_impression=True)

    changes = (
        chosen
        if text is None and impression is None
        else _read(before, draft.sentences, body, ending) | chosen
    )
    own = [(piece.sentence.text, piece.said) for piece in body + ending if piece.said]
    was_remarked = before.has_remarks and not draft.edited  # by a vendor's classifier
    after = with_changes(before, changes, was_remarked or any(said.says_more for _, said in own))
    is_overruled = after.calls.get(CARDIOMEGALY) == "absent" and looks_enlarged(after.measurements)
    if is_overruled or any(_has_other_ratio(words, before) for words, _ in own):
        after = replace(after, measurements={})
    for piece in (piece for piece in body + ending if piece.is_fixed):
        if names := [
            name for name in _objections(piece, after) if name in after.schema.with_children(chosen.keys())
        ]:
            raise FindingsError(f"{names[0]}: the reader's text says otherwise, so change that too")

    mended = _mended(body, before, after, chosen, partial(sentences_on, assessment=after, template=template))
    if not mended or (text is None and draft.sections):  # The text is all the model's.
        written = (
            draft
            if list(map(facts_of, after.findings)) == list(map(facts_of, before.findings)) and mended
            else compose(after, template, _untouched(draft, after))
        )
    else:
        written = replace(
            draft, text=_text_of(mended), sentences=tuple(piece.sentence for piece in mended), sections={}
        )
    if impression is not None or any(piece.said for piece in ending):
        conclusions = partial(conclusions_on, assessment=after, template=template)
        impression = _text_of(_mended(ending, before, after, chosen, conclusions)) or impression
    if impression is None:
        ratio = ratio_sentences(after, template)
        impression = joined(
            [own for own in impression_of(after, template) if own not in ratio or own in written.sentences]
        )
    written = replace(written, neighbours=draft.neighbours, worded_by=draft.worded_by)
    return replace(written, assessment=after, impression=impression, edited=True)


def _untouched(draft: Draft, after: Assessment) -> list[Sentence]:
    """The plain sentences of the sections in which nothing has changed, which a reader should find as they were."""
    before, schema = draft.assessment, after.schema
    changed = {
        schema[name].section
        for name in after.calls
        if name not in before.calls or facts_of(after[name]) != facts_of(before[name])
    }
    own = draft.sentences if draft.style == "plain" and draft.worded_by == "decoder" else ()
    return [
        sentence for sentence in own if changed.isdisjoint(schema[name].section for name in sentence.findings)
    ]


def _given(text: str | None, now: str) -> str | None:
    """None if it changes nothing."""
    if text is not None and not (isinstance(text, str) and len(text) <= LONGEST_TEXT):
        raise ValueError(f"the text and the impression are each text of up to {LONGEST_TEXT:,} characters")
    text = text and text.replace("\r\n", "\n").replace(MARK, "").strip()
    return None if text == now else text


def _pieces(text: str, known: Sequence[Sentence], assessment: Assessment) -> list[_Piece]:
    """The `known` sentences are found by their words, in any language. The rest are new, and the reader's."""
    by_text, parts = {sentence.text: sentence for sentence in known}, list[tuple[str, str]]()
    choices = "|".join(map(re.escape, sorted(by_text, key=len, reverse=True))) or "(?!)"
    runs = re.split(rf"(?<!\S)({choices})(?!\S)(\s*)", text)
    for start in range(0, len(runs), 3):
        parts += [
            *_SENTENCE.findall(runs[start]),
            *zip(runs[start + 1 : start + 2], runs[start + 2 : start + 3], strict=True),
        ]
    pieces, read = list[_Piece](), cache(partial(read_sentence, schema=assessment.schema))
    for words, gap in parts:
        if (earlier := by_text.get(words)) and not earlier.edited:
            pieces.append(_Piece(earlier, gap, None, False))
            continue
        if (said := read(words)).retracts and pieces:
            doubted = (
                name
                for name in pieces[-1].sentence.findings
                if assessment.calls.get(name) in ("present", "indeterminate")
            )
            said = said._replace(claims=tuple(Claim(name, "unclear") for name in doubted))
        names = tuple(dict.fromkeys(claim.name for claim in said.claims))
        pieces.append(_Piece(Sentence(words, names, edited=True), gap, said, not earlier))
    return pieces


def _summing_up(pieces: list[_Piece], assessment: Assessment, is_impression: bool) -> list[_Piece]:
    """A bare "normal" is of the whole study only if it opens the impression, or is all of the text."""
    if not (pieces and (said := pieces[0].said) and said.normal and (is_impression or len(pieces) == 1)):
        return pieces
    # A study without acute disease may well have a chronic one.
    calls = ("present", "indeterminate") if said.normal == "study" else ("present",)
    found = (
        own.name
        for own in assessment.schema
        if assessment.calls.get(own.name) in calls
        and (
            own.pathology
            or (said.normal == "study" and own.section != "devices" and assessment[own.name].present)
        )
    )
    claims = tuple(Claim(name, "denied" if said.normal == "study" else "unclear") for name in found)
    return [pieces[0]._replace(said=said._replace(claims=claims)), *pieces[1:]]


def _read(
    before: Assessment, drafted: Sequence[Sentence], body: list[_Piece], ending: list[_Piece]
) -> Changes:
    """A reader's earlier sentence is read again beside the new ones, if it is certain and cannot be rewritten."""
    # The draft's own "opacity, likely atelectasis" is no hedge of the reader's, if they leave it in.
    causes = {
        claim.name
        for sentence in drafted
        if len(sentence.findings) > 1 and not sentence.edited
        for claim in read_sentence(sentence.text, before.schema).claims
        if claim.kind == "probable" and not before[claim.name].hedged
    }

    def passage(pieces: list[_Piece]) -> Passage:
        return [
            (piece.sentence.text, piece.said._replace(claims=meant(piece)))
            for piece in pieces
            if piece.said and (pieces is body or piece.is_fixed)
        ]

    def meant(piece: _Piece) -> tuple[Claim, ...]:
        return tuple(
            claim._replace(kind="stated") if claim.kind == "probable" and claim.name in causes else claim
            for claim in piece.claims
            if piece.is_new or claim.kind not in ("unclear", "suspect")
        )

    left = [piece.sentence.findings for piece in body if not piece.is_new]
    kept = {name for names in left for name in (*names, *called_clear(names, before.schema))}
    # An impression that the reader has changed still vouches for what they left in it.
    vouched = {
        name
        for piece in ending
        if not piece.said
        for name in piece.sentence.findings
        if any(p.is_new for p in ending)
    }
    standing = before.schema.with_parents(
        {name for name in kept | vouched if before.calls.get(name) == "present"}
    )
    spoken_of = {name for sentence in drafted for name in set(sentence.findings) - set(sentence.not_assessed)}
    return read_changes(
        before, passage(body), passage(ending), kept, spoken_of - kept - standing - {NO_FINDING}
    )


def _has_other_ratio(text: str, assessment: Assessment) -> bool:
    measured = round(100 * assessment.measurements.get("cardiothoracic_ratio", 0))
    return any(abs(int(f"{digits:0<2}"[:2]) - measured) > 1 for digits in _RATIO.findall(text))


def _objections(piece: _Piece, after: Assessment) -> list[str]:
    """The findings of which a reader's sentence says otherwise."""
    return [claim.name for claim in piece.claims if contradicts(claim, after[claim.name])]


def _mended(
    pieces: Sequence[_Piece],
    before: Assessment,
    after: Assessment,
    chosen: Changes,
    write: Callable[[set[str]], list[Sentence]],
) -> list[_Piece]:
    """With new sentences in place of those that no longer hold, and for any change that nothing speaks of."""
    changed = {name for name in after.calls if facts_of(after[name]) != facts_of(before[name])}
    stated = {c.name for piece in pieces if piece.is_new for c in piece.claims if c.kind == "stated"}

    def still_holds(name: str) -> bool:
        """A statement is not taken out on a guess, nor because the reader has added the other side."""
        is_joined = name in stated and name not in chosen and after[name].side == "bilateral"
        return name not in changed or (before[name].present and (after[name].unread or is_joined))

    def is_stale(piece: _Piece) -> bool:
        if piece.is_fixed:
            return False
        if piece.said and not (piece.said.normal and pieces[0] is piece):
            return bool(
                (changed | after.schema.with_children(chosen.keys())).intersection(_objections(piece, after))
            )
        if piece.said or NO_FINDING in piece.sentence.findings:
            return after.priority != before.priority or any(after[name].call != "absent" for name in changed)
        if called_clear(piece.sentence.findings, after.schema) and not are_lungs_clear(after):
            return True
        return not all(map(still_holds, piece.sentence.findings))

    def tells_of(piece: _Piece, name: str) -> bool:
        """A clause like "no left effusion" does not tell of one on the right."""
        own = [claim for claim in piece.claims if claim.name == name]
        is_whole = name not in chosen or any(claim.side == after[name].side for claim in own)
        return not (own and after[name].present) or (
            is_whole and any(c.kind not in ("denied", "qualified") for c in own)
        )

    stale = list(map(is_stale, pieces))
    said = {
        n
        for piece, gone in zip(pieces, stale, strict=True)
        if not gone
        for n in piece.sentence.findings
        if tells_of(piece, n)
    }
    said |= after.schema.with_parents({name for name in said if after.calls.get(name) == "present"})
    mended: list[_Piece] = []

    def add(names: Collection[str], last_gap: str) -> None:
        new = write(set(names) - said - {NO_FINDING})
        said.update(names)
        if mended and new and not mended[-1].gap:
            mended[-1] = mended[-1]._replace(gap=" " if mended[-1].sentence.text[-1] in ".!?。" else "\n")
        mended.extend(_Piece(own, last_gap if own is new[-1] else " ", None, False) for own in new)
        if mended and not new and "\n" in last_gap:
            mended[-1] = mended[-1]._replace(gap=last_gap)

    for piece, gone in zip(pieces, stale, strict=True):
        if gone:
            add(piece.sentence.findings, piece.gap)
        else:
            mended.append(piece)
    add([name for name in changed if after[name].call != "absent"], "")
    return mended


def _text_of(pieces: Sequence[_Piece]) -> str:
    return "".join(piece.sentence.text + piece.gap for piece in pieces).strip()
