"""Check a site's template against the findings that its drafts will have."""

import re
from collections.abc import Collection
from dataclasses import replace

from kgrrg_sdk.errors import SettingsError
from kgrrg_sdk.schema import OTHER_SECTION, SECTIONS, Schema
from kgrrg_sdk.settings import character_name
from kgrrg_sdk.template import ENGLISH, FRAME, PLACEHOLDER, Section, Template
from kgrrg_sdk.text.labeller import label_report
from kgrrg_sdk.text.language import looks_foreign

_LONGEST = 500
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_OF_A_FINDING = {"noun", "side", "zone", "where", "place", "in_zone", "severity", "degree", "with"}
_STATEMENTS = ("present", "possible", "not_excluded", "impression", "possible_impression")
#: The placeholders that each phrase may have.
_PHRASES = {
    **{key: set(PLACEHOLDER.findall(text)) for key, text in ENGLISH.items() if isinstance(text, str)},
    "adjacent": _OF_A_FINDING,
    **{key + end: _OF_A_FINDING for key in _STATEMENTS for end in ("", "_bilateral")},
}
#: Of one finding.
_OWN = {
    key: set[str]() for key in ("words", "noun", "noun_bilateral", "noun_in_zone", "noun_absent", "absent")
}


def checked_template(
    template: Template, schema: Schema, assessed: Collection[str], is_open: bool = False
) -> Template:
    """The same, with what each normal sentence denies. If the schema `is_open`, a vendor may add findings to it.

    Raises:
        SettingsError: A text is faulty, or a normal sentence vouches for a finding that cannot be `assessed`.
    """
    known = list(dict.fromkeys([*SECTIONS, *(finding.section for finding in schema), OTHER_SECTION, *FRAME]))
    if unknown := [name for name in template.sections if name not in known]:
        raise SettingsError(f"the template's [{unknown[0]}] is no section; use {', '.join(known)}")
    for key, value in template.phrases.items():
        if isinstance(value, str):
            _check_phrase("phrases", key, value, _PHRASES)
        elif key in schema.names or is_open:
            for own_key, text in value.items():
                _check_phrase(
                    f"phrases.{key}",
                    own_key,
                    text,
                    _PHRASES | _OWN,
                )
        else:
            raise SettingsError(
                f"the template's [phrases.{key}] is no finding; use {', '.join(schema.names[1:])}"
            )
    sections = {
        name: _checked_section(name, own, schema, assessed) for name, own in template.sections.items()
    }
    return replace(template, sections=sections)


def _check_phrase(table: str, key: str, text: str, phrases: dict[str, set[str]]) -> None:
    _check_text(table, text)
    if key not in phrases:
        raise SettingsError(
            f"in the template's [{table}], {key} is no phrase; kgrrg_sdk/english.toml has them all"
        )
    used, wanted = set(PLACEHOLDER.findall(text)), phrases[key]
    if unknown := used - wanted:
        allowed = ", ".join(f"{{{name}}}" for name in sorted(wanted)) or "none"
        raise SettingsError(
            f"in the template's [{table}], {key} has {{{min(unknown)}}}; it may have {allowed}"
        )
    # Without these, a finding would be lost from the draft.
    needed = wanted & ({"with", "list", "name"} if "." in table else {"with", "list", "name", "noun"})
    if missing := needed - used - ({"with"} if key.startswith("not_excluded") else set()):
        raise SettingsError(f"in the template's [{table}], {key} needs {{{min(missing)}}}")
    if not text.strip() and (
        key.startswith((*_STATEMENTS, "absent", "clear", "no", "words")) or key in ("edited", "see_text")
    ):
        raise SettingsError(f"in the template's [{table}], {key} must not be empty")


def _check_text(table: str, text: str) -> None:
    if control := _CONTROL.search(text):
        raise SettingsError(
            f"in the template's [{table}], a text is one line, and has {character_name(control[0])}"
        )
    if len(text) > _LONGEST:
        raise SettingsError(f"in the template's [{table}], a text may have up to {_LONGEST} characters")


def _checked_section(name: str, section: Section, schema: Schema, assessed: Collection[str]) -> Section:
    for text in (section.heading, section.normal):
        _check_text(name, text)
    if not section.normal:
        return section
    if not (own := {finding for finding in assessed if schema[finding].section == name}):
        raise SettingsError(
            f"the template's [{name}] has a normal sentence, and the model assesses nothing there"
        )
    said = {} if looks_foreign(section.normal) else label_report(" ".join(section.normal.split()), schema)
    said |= dict.fromkeys(section.denies, "absent")
    # Ruling a finding out rules out those that it includes.
    vouched = schema.with_children(own)
    if beyond := [
        finding for finding, status in said.items() if status != "absent" or finding not in vouched
    ]:
        raise SettingsError(
            f"the template's normal sentence for [{name}] speaks of {', '.join(beyond)}; there it may only "
            f"deny {', '.join(sorted(own))}"
        )
    # A sentence that cannot be read may deny all of them.
    return replace(section, denies=tuple(sorted(own & said.keys() or own)))
