"""A site's headings, their order, and its own words. `english.toml` has the words that it does not replace."""

import os
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, cast

from kgrrg_sdk.schema import KNOWN, Definition
from kgrrg_sdk.settings import converted, read_toml

#: The parts of a report that have a heading, and no findings of their own.
FRAME = ("indication", "technique", "findings", "impression")
PLACEHOLDER = re.compile(r"\{(\w+)\}")
ENGLISH: dict[str, Any] = tomllib.loads(Path(__file__).with_name("english.toml").read_text("utf-8"))
_STANDARD = {(finding.name, finding.words, finding.statement) for finding in KNOWN}

Phrases = dict[str, str | dict[str, str]]


@dataclass(frozen=True)
class Section:
    """`normal` is written when the findings that it `denies`, and all others assessed there, are ruled out."""

    heading: str = ""
    normal: str = ""
    denies: tuple[str, ...] = ()


@dataclass(frozen=True)
class Denial:
    """A site's usual sentence, for a study in which all that it `denies` is ruled out."""

    text: str
    denies: tuple[str, ...]


@dataclass(frozen=True)
class Template:
    """Sections come in this order, and then any others that the findings have."""

    sections: Mapping[str, Section] = field(default_factory=dict)
    phrases: Phrases = field(default_factory=dict)
    denials: tuple[Denial, ...] = ()  # from `kgrrg index --wording`, the most usual first

    @classmethod
    def load(cls, file: str | os.PathLike[str]) -> "Template":
        """From a TOML file with a table for each section, and one of `phrases`. Raises `SettingsError`."""
        tables = read_toml(Path(file))
        phrases = converted(tables.pop("phrases", {}), Phrases, f"{file}: in [phrases]")
        sections = {name: converted(table, Section, f"{file}: in [{name}]") for name, table in tables.items()}
        return cls(sections, phrases)

    @property
    def headings(self) -> dict[str, str]:
        """Those that it sets."""
        return {name: section.heading for name, section in self.sections.items() if section.heading}

    def phrase(self, *keys: str, of: Definition | None = None, **values: object) -> str:
        """The site's phrase, or else the English one, for the first of `keys` that has one; filled with `values`."""
        own = (self.phrases.get(of.name), _english(of.name, of.words, of.statement)) if of else (None, None)
        for table in (own[0], self.phrases, own[1], ENGLISH):
            for key in keys if isinstance(table, dict) else ():
                if isinstance(text := cast(Phrases, table).get(key), str):
                    return (
                        PLACEHOLDER.sub(lambda name: str(values.get(name[1]) or ""), text)
                        if "{" in text
                        else text
                    )
        return ""

    def sentence(self, *keys: str, of: Definition | None = None, **values: object) -> str:
        """The `phrase`, with a capital, and without the gaps that its empty placeholders leave."""
        text = re.sub(r" +(?=[ ,.])", "", self.phrase(*keys, of=of, **values)).strip(" ")
        return text[:1].upper() + text[1:]

    def words(self, finding: Definition) -> str:
        """What a list calls it."""
        return self.phrase("words", "noun" if finding.name in self.phrases else "", of=finding)

    def listed(self, items: Sequence[str], conjunction: str = "comma") -> str:
        """As in "a, b or c"."""
        return self.phrase(conjunction).join(
            filter(None, (self.phrase("comma").join(items[:-1]), *items[-1:]))
        )


def is_standard(finding: Definition) -> bool:
    """A finding that a site has defined or reworded has only its own words."""
    return (finding.name, finding.words, finding.statement) in _STANDARD


@lru_cache(maxsize=256)
def _english(name: str, words: str, statement: str) -> dict[str, str]:
    own = {"words": words, "noun": words}
    if (name, words, statement) in _STANDARD:
        return own | ENGLISH.get(name, {})
    return own | ({"present_ungraded": f"{statement} {{place}}{{with}}."} if statement else {})
