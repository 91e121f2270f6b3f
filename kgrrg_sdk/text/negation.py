"""Whether a sentence affirms, denies or hedges what it mentions.

A sentence is cut into items at commas, conjunctions and the like. A cue such as "no" reaches forwards through
the items of its list, and one such as "has resolved" reaches backwards. Neither reaches another statement.
"""

import re
from bisect import bisect_right
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import accumulate, pairwise

from kgrrg_sdk.text.grammar import ANATOMY, CONTINUING, MODIFIERS, VERBS


class Status(StrEnum):
    """What a report says of an entity."""

    PRESENT = "present"
    ABSENT = "absent"
    UNCERTAIN = "uncertain"


_SEPARATOR = (
    r"(?<![^ ])(?:(?P<stop>(?:, )?(?:and )?(?:(?<!all )but|however|although|though|except|aside from|apart from"
    r"|other than|besides|otherwise|whereas|while|yet(?! \w+ed)|despite|pos(?:itive)? for|after|following"
    r"|post|s/p|because|only|just|(?<!tent )(?<!ible )(?<!ated )(?:with|w)"
    r"|(?=there (?:is|are|has|have|remains?) )there))"
    r"|(?P<relative>(?:, )?which)"
    r"|(?P<either>(?:, )?(?:or|nor|and/or))|(?P<both>(?:, )?(?:and|as well as))|(?P<comma>,)"
    r"|(?P<cause>represent(?:s|ing)?|reflect(?:s|ing)?|(?:due|secondary) to|(?:consistent|compatible) with|c/w)"
    r")(?![^ ])"
)
_SEEN = (
    r"(?:seen|identified|present|visuali[sz]ed|visible|evident|appreciated|apparent|(?:re-?)?demonstrated|detected"
    r"|noted|found|observed)"
)
_SEE = r"(?:see|show|demonstrate|reveal|identify|appreciate|detect|find|visuali[sz]e|observe|think|believe)"
_EARLIER = (
    r"(?:previously|before|earlier|yesterday|last (?:week|month|year|time)"
    r"|(?:on|in) (?:the )?(?:priors?|previous|earlier|comparison|old|yesterday|(?:19|20)\d\d|\d+[/-]\d+))"
)
_GONE = r"(?:resolved|cleared|removed|disappeared|discontinued|explanted|gone(?! down| up)|pulled(?! back))"
_END = r"(?= (?:on|in|at|since|from|today|now|bilaterally)\b|$)"
# At one place, the first kind that matches wins. `neutral` words look like a cue and are none.
_CUES = {
    "unchanged": r"(?:no|without|w/o|not) (?:\w+ ){0,3}?(?:changed?|changes(?= in)|increase|decrease|progression"
    r"|worsening(?= of| in)|improvement|difference|resolution)(?! or)"
    r"|^(?:significant |interval )*(?:change|increase) in",
    "neutral": r"(?:partial|incomplete|near|nearly|almost|some|slight|further|mild)(?:[ -](?:complete|total))?"
    r"(?: interval)? (?:resolution|clearing|clearance)"
    r"|(?:partially|partly|incompletely|nearly|almost|largely|mostly|all but|not|be|until)"
    rf"(?: (?:yet|been|completely|fully|entirely|totally))* {_GONE}"
    rf"|(?:can)?not (?:\w+ )?{_SEEN} (?:{_EARLIER}|(?:on|in) (?:the )?(?:lateral|frontal))"
    rf"|(?:(?:is|are|was|were) )?(?:absent|none|negative|not there)(?: {_SEEN})? {_EARLIER}"
    rf"|(?:previously|formerly|initially) (?:absent|none|negative|not {_SEEN})"
    r"|not previously|not (?:\w+ly )?(?:improved|increased|decreased|worsened|moved)|no (?:larger|smaller|worse|better)"
    r"|(?:without|w/o) (?:\w+ )?(?:contrast|comparisons?)|not only"
    r"|not (?:\w+ )?(?:evaluated|assessed|included|imaged|obtained|available)",
    "doubt": r"(?:cannot|not|difficult to|unable to|hard to)(?: \w+){0,2}? (?:exclude|rule[ -]out)"
    rf"(?!{_END})",
    "doubted": r"(?:cannot|not)(?: \w+){0,3}? (?:excluded|ruled[ -]out)"
    rf"|(?:difficult|hard) to (?:exclude|rule out)|not (?:favou?red|likely|suspected)$|not (?:well|as well)[ -]{_SEEN}"
    r"|(?:is|are) (?:also |\w+ly |less |more |most )?(?:possible|suspected|questioned|suggested|favou?red"
    rf"|likely|probable|considered|a (?:possibility|consideration|concern)){_END}"
    rf"|(?:may|might|could) (?:also )?be {_SEEN}"
    r"|(?:possible|probable|likely|unlikely|suspected|questioned|questionable|equivocal|indeterminate|uncertain)$"
    r"|(?:is|are) (?:\w+ )?unlikely|(?:should|must) be considered|in the differential$|if any$",
    "denied": rf"(?:not|cannot|no longer) (?:be )?(?:\w+ly )?(?:be )?(?:{_SEEN}|in place|in situ|there)|been drained$"
    rf"|(?:has|have|is|are|was|were|been) (?:(?:now|since|completely|fully|entirely|also) )*(?:{_GONE}|absent)"
    rf"|(?:{_GONE}|absent|excluded|ruled[ -]out|negative|neg|removal|resolution){_END}|(?:no|nil|free)$"
    r"|none(?! of)",
    "ended": r"(?:resolution|removal|clearing|clearance|disappearance) of|resolved|removed",
    "aside": r"(?:history|hx) of|h/o|if(?! any)|(?:evaluat\w+|assess\w*|eval|screening|sensitiv\w+|monitor\w*) for"
    r"|(?:^|(?:prior|previous|earlier) (?:\w+ ){1,3})(?:showed|revealed)",
    "advice": r"recommend\w*|advis\w+|to (?:exclude|rule[ -]out|r/o|assess|evaluate|ensure|confirm|document)"
    r"|(?:suggest|consider)(?: \w+){0,2}? (?:ct|follow\S*|repeat|dedicated)",
    "without": r"without|w/o|(?:free|clear) of|(?:absence|lack) of|rather than|sans|mimick\w+|simulating",
    "no": r"no|neither|nil|none of|neg(?:ative)? for|neg|absent|nothing"
    rf"|(?:not|cannot|unable to|fail(?:s|ed)? to) (?:\w+ly )?{_SEE}|not any|(?<=^is )not(?= an? )",
    "not": r"not",
    "differential": r"differential|ddx",
    "versus": r"versus|vs",
    "hedge": r"may|might|could|possibl[ey]|poss|probabl[ey]|prob|likely|question\w*|query|suggest\w*|suspect\w*"
    r"|suspici\w+|concern\w*|worrisome|favou?r\w*|presum\w+|equivocal|perhaps|argues|doubt\w*"
    r"|r/o|rule[ -]out|correlat\w+(?: \w+)? for",
}
_CUE = r"\b(?:" + "|".join(f"(?P<{kind}>{pattern})" for kind, pattern in _CUES.items()) + r")\b(?!-)"
_STATUS = {
    **dict.fromkeys(("no", "not", "without", "ended"), Status.ABSENT),
    **dict.fromkeys(("hedge", "doubt", "versus"), Status.UNCERTAIN),
    **dict.fromkeys(("aside", "advice", "differential"), None),
    "": Status.PRESENT,
}
# What an item says when it is a statement of its own. One denies no "mild, stable" finding in passing.
_AFFIRMING = (
    r"\b(?:mild(?:ly)?|moderate(?:ly)?(?! or)|minimal|slight(?:ly)?|stable|unchanged|persist\w+|improv\w+|again|still"
    r"|bibasilar|bibasal|in place|in situ|position(?:ed)?|tip|ends|possibl[ey]|probabl[ey]|likely|questionable"
    r"|^i|^we|suspected|normal|unremarkable|clear|intact|(?:enlarged|widened|increased|decreased|larger|smaller)$)\b"
)
_PARTICULAR = (
    r"^(?:the|a|an|some|new|increas\w+|decreas\w+|worsen\w+|residual|old|healed|chronic|known|enlarged)\b"
    r"|\b(?:left|right|bilateral|[lr]|[lr]t|b/l|[lr][ulm]l|small|tiny|trace|large|massive|severe|marked|extensive"
    r"|diffuse|patchy|streaky|linear|subsegmental|basilar|basal|retrocardiac|lingular|multiple|borderline|cm|mm)\b"
)
_NEWS = r"^(?:a )?(?:new|increas\w+|decreas\w+|worsen\w+|residual|interval)\b|\b(?:placement|insertion|development)\b"
_OWN_VERB = rf"\b(?:{'|'.join(sorted(VERBS))})\b(?! (?:\w+ly |be )?{_SEEN}| to\b)"
_LISTS = ("comma", "both", "either")


@dataclass
class _Item:
    separator: str  # the group of `_SEPARATOR` that comes before it
    start: int
    text: str
    cues: list[re.Match[str]]
    has_verb: bool
    after_comma: bool
    or_ahead: bool = False  # whether it is in a list that "or" will close
    in_series: bool = (
        False  # whether it is one of three or more that only commas join, with bare ones after it
    )
    marks: list[tuple[int, Status | None]] = field(default_factory=list)  # each holds from its offset on


class Scopes:
    """The status that a sentence gives each of its places. An offset counts into its tokens joined by spaces."""

    def __init__(self, tokens: Sequence[str], literal: Container[int] = ()) -> None:
        """No cue starts at an offset that is `literal`."""
        self.offsets = [0, *accumulate(len(token) + 1 for token in tokens)]
        self._items = list(_items(" ".join(tokens), literal))
        for item, following in reversed(list(pairwise(self._items))):
            goes_on = following.separator == "comma" and following.or_ahead and not following.cues
            item.or_ahead = following.separator == "either" or goes_on
        _mark_series(self._items)
        self._compares = any(cue.lastgroup == "unchanged" for item in self._items for cue in item.cues)
        _reach_forwards(self._items)
        _reach_backwards(self._items)

    def status(self, offset: int) -> Status | None:
        """None where the sentence gives history or advice, and says nothing of the image."""
        item = self._items[self._index(offset)]
        place = bisect_right(item.marks, offset - item.start, key=lambda mark: mark[0])
        return item.marks[max(place - 1, 0)][1]

    def is_alternative(self, offset: int) -> bool:
        """Whether an "or" offers something else for the word at `offset`, and not just another site for it."""
        index = self._index(offset)
        item, following = self._items[index], self._items[index + 1 : index + 2]
        if self._compares:
            return False  # "No change in the effusion or edema" has both.
        if item.separator == "either":
            return self._items[index - 1].text[-40:].rpartition(" ")[2] not in ANATOMY | MODIFIERS
        is_last = item.text.find(" ", offset - item.start) < 0
        return is_last and any(other.separator == "either" for other in following)

    def _index(self, offset: int) -> int:
        return max(bisect_right(self._items, offset, key=lambda item: item.start) - 1, 0)


def _items(sentence: str, literal: Container[int]) -> Iterator[_Item]:
    def item(end: int) -> _Item:
        text = sentence[start:end].rstrip()
        has_verb = not VERBS.isdisjoint(text.split())
        cues = [cue for cue in re.finditer(_CUE, text) if start + cue.start() not in literal]
        return _Item(separator, start, text, cues, has_verb, after_comma)

    separator, start, after_comma = "stop", 0, False
    for found in re.finditer(_SEPARATOR, sentence):
        before = sentence[max(start, found.start() - 60) : found.start()].split()
        if found.lastgroup in _LISTS and _awaits_noun(before):
            continue
        if found[0] == "there" and before[-1:] in (["if"], ["ensure"], ["that"], ["think"], ["believe"]):
            continue
        yield item(found.start())
        separator, start, after_comma = str(found.lastgroup), found.end() + 1, found[0][0] == ","
    yield item(len(sentence))


def _awaits_noun(words: list[str]) -> bool:
    """Whether they end as "no acute" does in "no acute, displaced fracture"."""
    nouns = [word for word in words if word not in MODIFIERS]
    if (
        not words
        or words[-1] not in MODIFIERS
        or words[-1].startswith(("size", "contour", "silhouette", "space"))
    ):
        return False
    return not nouns or nouns[-1] in ("no", "without", "of", "for", "a", "any", ",", "or")


def _mark_series(items: list[_Item]) -> None:
    for index, item in enumerate(items):
        following = items[index + 1 : index + 2]
        if item.separator == "comma" and following:
            text = following[0].text.removeprefix("large ")
            is_bare = not (following[0].cues or re.search(f"{_AFFIRMING}|{_PARTICULAR}", text))
            item.in_series = following[0].separator == "comma" and is_bare
        elif item.separator == "comma":
            item.in_series = items[index - 1].separator == "comma"


def _reach_forwards(items: list[_Item]) -> None:
    cue, is_closed, has_verb, after_verb = "", False, False, False
    for previous, item in zip([items[0], *items], items, strict=False):
        is_closed = is_closed or previous.separator == "either"
        governed = previous.text[previous.marks[-1][0] :] if previous.marks else ""
        has_verb = (
            has_verb or not VERBS.isdisjoint(governed.split()) or bool(re.search(f"{_SEEN}$", governed))
        )
        if cue and not _carries(cue, item, is_closed, has_verb, after_verb):
            cue = ""
        if cue == "not" and item.separator == "cause" and not previous.text.endswith("not"):
            cue = ""
        item.marks.append((0, _STATUS[cue]))
        for found in item.cues:
            kind = str(found.lastgroup)
            if kind in ("unchanged", "denied", "doubted"):
                kind = "" if _STATUS[cue] else cue
            elif kind == "neutral" or cue in ("advice", "differential"):
                continue
            elif kind == "differential":
                # Tacked on to a finding, it lists possible causes and claims none of them.
                kind = "hedge" if item.start + found.start() <= len("the ") else kind
            elif kind in ("hedge", "versus") and _STATUS[cue] is not Status.PRESENT:
                # "No opacity to suggest pneumonia" denies both, unlike "opacity without effusion suggests ...".
                if cue != "without" or not re.fullmatch(
                    r"may|might|could|likely|suggests|argues|favou?rs", found[0]
                ):
                    continue
            elif kind == "not" and item.text[found.end() + 1 :].partition(" ")[0] in CONTINUING - VERBS:
                kind = "no"
            if kind != cue:
                is_closed, has_verb, after_verb = False, False, item.has_verb
            cue = kind
            item.marks.append((found.end(), _STATUS[cue]))


def _carries(cue: str, item: _Item, is_closed: bool, has_verb: bool, after_verb: bool) -> bool:
    """Whether a cue reaches `item`, in a list that may have had its "or" and its verb, or follow a verb."""
    separator, text = item.separator, item.text
    if separator == "stop":
        return False
    if cue == "differential":
        return True
    if separator == "relative":
        return cue in ("no", "advice") and bool(re.match(r"(?:would|may|might|could|suggests?)\b", text))
    if separator == "cause":
        return cue != "without" or not text
    if separator == "either":
        return True
    if cue == "not" or (cue == "aside" and separator == "comma" and re.search(_CUE, text)):
        return False
    if re.search(_OWN_VERB, text):
        return False
    if _STATUS[cue] is Status.UNCERTAIN:
        is_pair = separator == "both" and not item.after_comma and not re.match(r"(?:an?|the) ", text)
        return item.or_ahead or is_pair or not re.search(f"{_AFFIRMING}|{_PARTICULAR}", text)
    if re.search(_AFFIRMING, text):
        return False
    if cue == "ended":
        return not (item.has_verb or re.search(_NEWS, text) or (separator == "comma" and "small" in text))
    if item.or_ahead or " or " in text:
        return True
    # A film can rule out only a large effusion, so lists of denials say "large".
    if re.search(f"{_PARTICULAR}|{_NEWS}", text.removeprefix("large ") if item.in_series else text):
        return False
    if item.has_verb or re.search(r" (?:present|noted)$", text):
        is_plain_list = separator == "both" or not re.search(r"\b(?:present|noted)\b", text)
        return is_plain_list and not (has_verb or is_closed or after_verb)
    return separator == "both" or not (is_closed or has_verb)


def _reach_backwards(items: list[_Item]) -> None:
    for index, item in enumerate(items):
        found = next((cue for cue in item.cues if cue.lastgroup in ("denied", "doubted", "versus")), None)
        if not found:
            continue
        status = Status.ABSENT if found.lastgroup == "denied" else Status.UNCERTAIN
        _overrule(item, status, found.start())
        # In "effusion, now resolved" the subject is the item before.
        is_bare = re.fullmatch(
            r"(?:(?:it|this|is|are|has|have|now|since|\w+ly) )*", item.text[: found.start()]
        )
        if is_bare and index and (item.separator != "stop" or found.lastgroup == "denied"):
            if found.end() == len(item.text) or found.lastgroup != "doubted" or item.separator == "relative":
                # And in "the effusion, seen yesterday, has resolved" the one before that.
                aside = items[index - 1]
                is_aside = aside.separator == "relative" or re.match(rf"(?:\w+ly )?{_SEEN}", aside.text)
                for subject in items[max(index - (2 if is_aside else 1), 0) : index]:
                    _overrule(subject, status, len(subject.text))
            continue
        is_singular = re.search(r"\b(?:is|has|was)\b", item.text)
        in_list = item.separator == "either" or (item.separator == "both" and not is_singular)
        while in_list and index and items[index].separator in _LISTS:
            index -= 1
            earlier = items[index]
            if earlier.has_verb or earlier.cues or re.search(_AFFIRMING, earlier.text):
                break
            _overrule(earlier, status, len(earlier.text))
            if earlier.separator == "comma" and status is Status.UNCERTAIN:
                break  # "Opacity, atelectasis or pneumonia not excluded" is sure of the opacity.


def _overrule(item: _Item, status: Status, end: int) -> None:
    """Give `status` to what `item` affirms or hedges before `end`."""
    open_to_it = (Status.PRESENT, Status.UNCERTAIN)
    item.marks = [(at, status if at <= end and old in open_to_it else old) for at, old in item.marks]
