"""A site's headings, their order, and its own normal sentences."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from kgrrg_sdk.description import FindingHead
from kgrrg_sdk.errors import SettingsError
from kgrrg_sdk.findings.schema import OTHER_SECTION, SECTIONS
from kgrrg_sdk.findings.site_choices import read_tables
from kgrrg_sdk.text.labeller import label_report

#: The parts of a report that have a heading, and no findings of their own.
FRAME = ("indication", "technique", "findings", "impression")

_LONGEST = 500


@dataclass(frozen=True)
class Section:
    """`normal` is written when all of the section's assessed findings are ruled out."""

    heading: str = ""
    normal: str = ""


@dataclass(frozen=True)
class Template:
    """Sections come in this order, and then any others that the model has."""

    sections: Mapping[str, Section] = field(default_factory=dict)

    @classmethod
    def load(cls, file: str | os.PathLike[str]) -> "Template":
        """From a TOML file with a table for each section. Raises `SettingsError`."""
        return cls(read_tables(Path(file), Section))

    @property
    def headings(self) -> dict[str, str]:
        """Those that it sets."""
        return {name: section.heading for name, section in self.sections.items() if section.heading}

    def check(self, head: FindingHead) -> None:
        """Raise `SettingsError` unless the model can vouch for each normal sentence."""
        known = list(
            dict.fromkeys([*SECTIONS, *(label.section for label in head.labels), OTHER_SECTION, *FRAME])
        )
        for name, section in self.sections.items():
            if name not in known:
                raise SettingsError(f"the template's [{name}] is no section; use {', '.join(known)}")
            if not all(
                text.isprintable() and len(text) <= _LONGEST for text in (section.heading, section.normal)
            ):
                raise SettingsError(
                    f"in the template's [{name}], each text is one line of up to {_LONGEST} characters"
                )
            own = {label.name for label in head.labels if label.section == name and label.assessed}
            if section.normal and not own:
                raise SettingsError(
                    f"the template's [{name}] has a normal sentence, and the model assesses nothing there"
                )
            # Ruling a finding out rules out those that it includes.
            vouched = head.schema.with_children(own)
            said = label_report(section.normal, head.schema)
            if beyond := [
                finding for finding, status in said.items() if status != "absent" or finding not in vouched
            ]:
                raise SettingsError(
                    f"the template's normal sentence for [{name}] speaks of {', '.join(beyond)}; there it may only "
                    f"deny {', '.join(sorted(own))}"
                )
