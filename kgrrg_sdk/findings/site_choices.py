"""What a site may change in a model's findings without training: which are critical, and their codes."""

import os
import re
import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import msgspec

from kgrrg_sdk.description import FindingHead
from kgrrg_sdk.errors import SettingsError
from kgrrg_sdk.findings.schema import NO_FINDING, Concept, Schema

Table = TypeVar("Table")
#: A code for each finding named, or a TOML file of them.
Codes: TypeAlias = Mapping[str, Concept] | str | os.PathLike[str]

_TEXT, _SCHEME = re.compile(r"[^\\\x00-\x1f]{1,64}"), re.compile(r"[\w.-]{1,16}", re.ASCII)


def with_site_choices(head: FindingHead, critical: Collection[str] | None, codes: Codes | None) -> Schema:
    """The schema of `head`, as the site wants it. Raises `SettingsError`."""
    schema = head.schema
    if isinstance(critical, str):
        raise TypeError("critical takes a list of findings' names")
    if isinstance(codes, str | os.PathLike):
        codes = read_tables(Path(codes), Concept)
    codes, names = codes or {}, [name for name in schema.names if name != NO_FINDING]
    if unknown := sorted({*(critical or ()), *codes} - set(names)):
        raise SettingsError(f"the model has no finding {unknown[0]!r}; it has {', '.join(names)}")
    if blind := [
        label.name for label in head.labels if label.name in (critical or ()) and not label.assessed
    ]:
        raise SettingsError(f"the model does not assess {blind[0]}, so no study would be critical for it")
    for name, code in codes.items():
        if not (
            _TEXT.fullmatch(code.value) and _TEXT.fullmatch(code.meaning) and _SCHEME.fullmatch(code.scheme)
        ):
            raise SettingsError(
                f"the code of {name} needs a value and a meaning of 1 to 64 characters without a backslash, and a "
                "scheme such as SCT or 99MYSITE"
            )
    if critical is not None:
        schema = schema.changed({name: {"critical": name in critical} for name in names})
    return schema.changed({name: {"codes": (code,)} for name, code in codes.items()}) if codes else schema


def read_toml(file: Path) -> dict[str, Any]:
    """Raises `SettingsError`."""
    try:
        return tomllib.loads(file.read_text("utf-8-sig"))
    except OSError as error:
        raise SettingsError(f"cannot read {file}: {error.strerror}") from None
    except ValueError as error:
        raise SettingsError(f"{file}: not TOML in UTF-8 ({error})") from None


def read_tables(file: Path, shape: type[Table]) -> dict[str, Table]:
    """Each table of a TOML file, as the dataclass `shape`. Raises `SettingsError`."""
    read, keys = {}, list(shape.__annotations__)
    for name, table in read_toml(file).items():
        if not isinstance(table, dict) or table.keys() - set(keys):
            raise SettingsError(f"{file}: {name} must be a [table] whose keys are among {', '.join(keys)}")
        try:
            read[name] = msgspec.convert(table, shape)
        except msgspec.ValidationError as error:
            raise SettingsError(f"{file}: in [{name}], {error}") from None
    return read
