"""The sentences that a site's reports share, and that say nothing but what a draft could have said."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from kgrrg_sdk.schema import Definition, Schema
from kgrrg_sdk.template import ENGLISH, Denial, Phrases, Template
from kgrrg_sdk.text.grammar import words_of
from kgrrg_sdk.text.labeller import mention_test, read_as_english
from kgrrg_sdk.text.sentences import split_sentences, to_prose

#: A rarer sentence may be one patient's.
LEAST_PATIENTS = 3

_LONGEST = 20  # words in a sentence
# Any word that is not listed here may be a name, a detail of a patient, or a denial of only some.
_FRAME = words_of(
    "a an the there is are of in to on be can seen noted identified present demonstrated demonstrable evident visible "
    "visualized visualised appreciated appreciable observed detected detectable discerned discernible delineated "
    "depicted displayed perceived perceptible recognised recognized identifiable shown found apparent appear appears "
    "evidence sign signs radiographic radiographically radiological radiologically"
)
_DENYING = words_of(
    ", no not none nil or nor and without neither either both each any negative for free from absent absence clear "
    "normal normally sized within limits range unremarkable intact suggest suggestion indication indicate finding "
    "findings features show shows look looks this study film radiograph examination side bilaterally calibre caliber "
    "dimensions proportions appearance configuration acute focal definite convincing convincingly overt obvious frank "
    "grossly entirely perfectly physiologically i we see lie lies whatsoever at all"
)
# A sentence may have these if it denies that finding, or for a section any finding in it.
_WORDS = {
    "lungs": "lung lungs pulmonary parenchyma parenchymal airspace air space alveolar field fields area areas",
    "pleura": "pleural pleura space spaces cavity cavities recess recesses",
    "heart": "silhouette silhouettes shadow outline size",
    "bones": "bony osseous skeletal bone bones structures",
    "cardiomegaly": "heart cardiac cardio cardiomediastinal enlarged enlargement",
    "enlarged_cardiomediastinum": "mediastinum mediastinal cardiomediastinal contour contours width widened widening",
    "lung_lesion": "nodule nodules mass masses",
    "opacity": "opacities opacification infiltrate infiltrates infiltration disease shadowing",
    "edema": "oedema congestion vascular vascularity vasculature vessels",
    "atelectasis": "collapse",
    "pneumothorax": "pneumothoraces",
    "effusion": "fluid collection",
}
_SLOTS = {
    "side": r"(?P<value>left|right)(?:[- ]sided)?",
    "zone": r"apical|basal|basilar",
    "severity": r"small|tiny|trace|large|mild|moderate|severe",
    "degree": r"mildly|moderately|severely",
}


class _Statement(NamedTuple):
    """A template's phrase for a finding that is present."""

    name: str
    text: str
    words: tuple[tuple[str, str], ...]  # the site's own, for sides and zones


def phrases_of(reports: Iterable[tuple[str, str]], schema: Schema, assessed: Collection[str]) -> Template:
    """From each report's patient and findings text."""
    patients = defaultdict[tuple[str, ...], set[str]](set)
    for patient, text in reports:
        for sentence in split_sentences(text):
            if len(sentence) <= _LONGEST:
                patients[sentence].add(patient)
    shared = {own: len(who) for own, who in patients.items() if len(who) >= LEAST_PATIENTS}
    denials = {own: names for own in shared if (names := _denied(own, schema, assessed))}
    ranked = sorted(denials, key=lambda own: (-shared[own] * len(denials[own]), own))
    best = {denials[own]: own for own in reversed(ranked)}
    # A word that ends "no effusion is ..." adds nothing to "an effusion is ...".
    verbs = {own[-1] for own in denials if own[0] == "no" and own[-2] in ("is", "are")} - _DENYING
    return Template(
        phrases=_statements(patients, schema, assessed, verbs),
        denials=tuple(Denial(to_prose([own]), denials[own]) for own in ranked if best[denials[own]] == own),
    )


def _denied(sentence: tuple[str, ...], schema: Schema, assessed: Collection[str]) -> tuple[str, ...]:
    """What must be ruled out for it to be written. Nothing, if it says any more than that."""
    text = " ".join(sentence)
    labels = read_as_english(text, schema)
    if set(labels.values()) != {"absent"}:
        return ()
    names = tuple(
        name
        for name in schema.names
        if name in labels
        and (labels.keys().isdisjoint(schema[name].parents) or mention_test(name, schema)(text))
    )
    known = _FRAME | _DENYING | {word for name in names for word in _names_of(schema[name])}
    # Whatever ends "no effusion is ..." is a way of saying "seen".
    is_seen = re.fullmatch(r"no .* (?:is|are|can be) [a-z]+(?:ed|able|ible)", text)
    return names if set(names) <= set(assessed) and set(sentence[: -1 if is_seen else None]) <= known else ()


def _names_of(finding: Definition) -> frozenset[str]:
    own = words_of(" ".join([finding.words, finding.name, *finding.phrases]))
    return (
        own
        | {f"{word}s" for word in own}
        | words_of(f"{_WORDS.get(finding.name, '')} {_WORDS.get(finding.section, '')}")
    )


def _statements(
    patients: dict[tuple[str, ...], set[str]], schema: Schema, assessed: Collection[str], verbs: set[str]
) -> Phrases:
    """Sentences that differ only in side, zone and severity count as one."""
    shared = defaultdict[tuple[str, str], set[str]](set)
    words = defaultdict[str, Counter[tuple[str, str]]](Counter)
    for sentence, who in patients.items():
        if (own := _statement(" ".join(sentence), schema, _FRAME | verbs)) and own.name in assessed:
            shared[own.name, own.text] |= who
            words[own.name].update(dict.fromkeys(own.words, len(who)))
    phrases: Phrases = {}
    for name, text in sorted(shared, key=lambda key: (-len(shared[key]), key)):
        if name not in phrases and len(shared[name, text]) >= LEAST_PATIENTS:
            key = "present" if re.search("{(severity|degree)}", text) else "present_ungraded"
            usual = dict(pair for pair, _ in reversed(words[name].most_common()))
            # The site's sentence is in the singular.
            plural = (
                {"present_bilateral": ENGLISH["present"]} if "noun_bilateral" in ENGLISH.get(name, {}) else {}
            )
            phrases[name] = usual | plural | {key: text}
    return phrases


def _statement(text: str, schema: Schema, frame: frozenset[str]) -> _Statement | None:
    labels = read_as_english(text, schema)
    leaves = [name for name in labels if schema.with_parents({name}) == labels.keys()]
    if set(labels.values()) != {"present"} or not leaves:
        return None
    finding, words = schema[leaves[0]], list[tuple[str, str]]()
    text = re.sub(r" on the (?:left|right)(?: side)?$", "", text)
    for slot, pattern in _SLOTS.items():
        if found := re.search(rf"\b(?:{pattern})\b", text):
            text = f"{text[: found.start()]}{{{slot}}}{text[found.end() :]}"
            if slot == "side":
                words += ((side, found[0].replace(found["value"], side)) for side in ("left", "right"))
            elif slot == "zone":
                words.append(("upper" if found[0] == "apical" else "lower", found[0]))
    fixed = re.sub(r"{\w+} ?", "", text)
    # With a slot left empty, "a {side} effusion" and "in the {side}" would no longer be English.
    if (
        not set(fixed.split()) <= frame | _own_words(finding)
        or re.search(r"\ban? [aeiou]|\ban\b|\b(?:the|in|on|to)$", fixed.strip())
        or re.search(r"\ba .*{zone}|\b(?:in|on|to) .*{|{\w+}$", text)
    ):
        return None
    if "{side}" not in text and "{zone}" in text:
        text = text.replace("{zone}", "{side} {zone}")
    if "{side}" in text and not re.search("{(severity|degree)}", text):
        text = text.replace("{side}", "{severity} {side}")
    place = "" if "{zone}" in text else " {in_zone}" if "{side}" in text else " {place}"
    return _Statement(finding.name, f"{text}{place}{{with}}.", tuple(words))


def _own_words(finding: Definition) -> frozenset[str]:
    """None for a label such as "nodule or mass", of which a report would name just one."""
    english = Template()
    own = words_of(f"{english.phrase('noun', of=finding)} {finding.words} {finding.statement}")
    return (
        frozenset() if {"or", "may"} & own else own | words_of("cardiac silhouette size" * ("heart" in own))
    )
