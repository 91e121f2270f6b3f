"""Every sentence that the decoder may write of a plan. Each says just what a fixed phrase would."""

import re
import tomllib
from collections.abc import Iterable
from functools import lru_cache
from itertools import permutations
from pathlib import Path

from kgrrg_sdk.assessment import Assessment
from kgrrg_sdk.report import Sentence
from kgrrg_sdk.schema import LUNGS, Definition, Schema
from kgrrg_sdk.template import Template, is_standard
from kgrrg_sdk.writing.plan import ALSO_NAMED, Plan, cleared
from kgrrg_sdk.writing.sentences import denial_of, has_own_denial, sentences_for

_WORDINGS = tomllib.loads((Path(__file__).parents[2] / "wordings.toml").read_text("utf-8"))
_JOINED = [Sentence(own["text"], tuple(own["denies"])) for own in _WORDINGS.pop("joined")]
_FIXED, _VARIED = Template(), Template(phrases=_WORDINGS)
_CHOICE = re.compile(r"<([^<>]*)>")
_MOST_LISTED = 4  # findings. Any more have too many orders, and no report lists them.


def wordings_of(plan: Plan, assessment: Assessment, by_section: bool = False) -> list[Sentence]:
    """A sentence may have choices in it, which `spelt_out` makes. A site's own findings have only fixed phrases."""
    schema, wordings, denied = assessment.schema, list[Sentence](), list[tuple[str, ...]]()
    for point in plan:
        if not all(is_standard(schema[name]) for name in point.findings):
            wordings += sentences_for(point, assessment, _FIXED)
        elif point.call != "absent":
            wordings += sentences_for(point, assessment, _VARIED)
        else:
            clear = tuple(name for name in cleared(point.names, assessment) if name not in ALSO_NAMED)
            if clear:
                wordings.append(Sentence(_VARIED.sentence("clear"), clear))
            denied.append(tuple(name for name in point.names if name not in clear))
    return wordings + [
        own for names in (denied if by_section else [sum(denied, ())]) for own in _denials(names, schema)
    ]


@lru_cache(maxsize=4096)
def spelt_out(text: str) -> tuple[str, ...]:
    """Each sentence that its choices can make."""
    if not (choice := _CHOICE.search(text)):
        text = re.sub(r"\b([Aa]) (?=[aeiou])", r"\1n ", " ".join(text.split()))
        return (text[:1].upper() + text[1:],)
    made = (text[: choice.start()] + words + text[choice.end() :] for words in choice[1].split("|"))
    return tuple(dict.fromkeys(sentence for own in made for sentence in spelt_out(own)))


@lru_cache(maxsize=256)
def _denials(denied: tuple[str, ...], schema: Schema) -> tuple[Sentence, ...]:
    """Of each alone and of any together. A list has the lungs first, and a finding stands for its kinds."""
    named = [schema[name] for name in denied if set(denied).isdisjoint(schema[name].parents)]
    listed = [finding for finding in named if not has_own_denial(finding, _VARIED)]
    counts = range(1, 1 + (len(listed) if len(listed) <= _MOST_LISTED else 1))

    def sentence(text: str, findings: Iterable[Definition]) -> Sentence:
        covered = schema.with_children({finding.name for finding in findings})
        return Sentence(text, tuple(name for name in denied if name in covered))

    def place(finding: Definition) -> int:
        return schema.names.index(finding.name) if finding.section == LUNGS else len(schema)

    lists = (
        own for count in counts for own in permutations(listed, count) if list(own) == sorted(own, key=place)
    )
    return (
        *(sentence(_VARIED.sentence("absent", of=own), [own]) for own in named if own not in listed),
        *(sentence(denial_of(own, _VARIED), own) for own in lists),
        *(own for own in _JOINED if set(own.findings) <= set(denied)),
    )
