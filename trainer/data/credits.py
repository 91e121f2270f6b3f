"""A file that gives data sets their credit and terms, each in a TOML table named after its folder."""

from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from kgrrg.trainer.data.study import DataSet
from kgrrg.trainer.errors import DataError


@dataclass(frozen=True)
class Credit:
    """Whom a data set is from, and what weights that learn from it may be used for."""

    credit: str
    terms: str


def read_credits(path: Path) -> dict[str, Credit]:
    """By the name of each set's folder."""
    try:
        return msgspec.toml.decode(path.read_text("utf-8-sig"), type=dict[str, Credit])
    except OSError as error:
        raise DataError(f"{path}: {error.strerror}") from error
    except (msgspec.MsgspecError, UnicodeDecodeError) as error:
        raise DataError(f"{path} must be UTF-8 TOML, with credit and terms in each table: {error}") from error


def credited(data: DataSet, path: Path, credits: dict[str, Credit]) -> DataSet:
    """`data`, which was read from `path`, with its credit if there is one. Terms that it has already stay."""
    name = (path if path.is_dir() else path.parent).absolute().name
    if not (given := credits.get(name)):
        return data
    return replace(data, name=name, description=given.credit).under(given.terms)
