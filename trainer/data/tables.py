"""Read a CSV table by column names."""

import csv
import gzip
import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

from kgrrg.trainer.errors import DataError

logger = logging.getLogger(__name__)

# What databases, data frames, spreadsheets and people write for a value that they lack.
_MISSING = re.compile(
    r"[(<\[]?(?:null|nan|nat|n/?a|n\.a|none|nil|undefined|unknown|missing|blank|empty|not (?:available|applicable))"
    r"[)>\]]?\.?|\\n|[-–—?.]*"
    r"|#(?:n/?[abdv]|[¡¿]?[^\W\d][\w/]*[!?]|#+)|err:\d{3}",  # a spreadsheet's errors, in any language
    re.IGNORECASE,
)
_POINT_ZERO = re.compile(r"^(\d+)\.00?$")  # as data frames write a column of numbers that has a gap
_PADDING = re.compile(r"^[\s\0\u200b\ufeff]+|(?<![\s\0\u200b\ufeff])[\s\0\u200b\ufeff]+$")
_DELIMITERS = ",;\t"
_MOST_TITLE_LINES = 20


class Row(dict[str, str]):
    """Cells by column. `number` is the row's in a spreadsheet."""

    number: int

    def given(self, column: str) -> str:
        """The cell, or nothing if its value or its column is missing."""
        return given(self.get(column, ""))

    def term(self, column: str) -> str:
        """That, for a cell which is no free text: in plain characters, and with a whole number's `.0` cut off."""
        return _POINT_ZERO.sub(r"\1", given(unicodedata.normalize("NFKC", self.get(column, ""))))


def is_missing(value: str) -> bool:
    """Whether `value` is empty, or stands for no value as `NULL`, `NaN` and `n/a` do."""
    return bool(_MISSING.fullmatch(value.strip()))


def given(value: str) -> str:
    """`value`, or nothing if it is missing."""
    return "" if is_missing(value) else value


def read_table(
    path: Path,
    columns: Collection[str],
    optional: Collection[str] = (),
    matching: re.Pattern[str] | None = None,
    tell_unused: bool = False,
) -> list[Row]:
    """The `columns`, and any that are `optional` or `matching`. Empty rows, and titles above, are left out.

    Names are lower case with underscores; the file's may have capitals and spaces.
    """
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise DataError(f"{path}: save the sheet as CSV UTF-8, and give that file")
    opener = gzip.open if path.suffix == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
            lines = file.readlines()
        if lines and lines[0].startswith("sep="):  # a hint for Excel, which it shows as no row
            del lines[0]
        titles, delimiter = _find_header(lines, columns)
        lines[:titles] = ["\n"] * titles  # so that rows keep their numbers
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        rows = [[_PADDING.sub("", cell) for cell in row] for row in reader]
    except OSError as error:
        raise DataError(f"{path}: {error.strerror or error}") from error
    except csv.Error as error:
        raise DataError(
            f"{path}: line {reader.line_num} is not valid CSV ({error}); check its quotes"
        ) from error
    except (UnicodeDecodeError, EOFError) as error:
        raise DataError(f"{path}: not a UTF-8 CSV table ({error}); save it as CSV UTF-8") from error
    numbered = [(number, row) for number, row in enumerate(rows, start=1) if any(row)]
    header = _names(numbered[0][1]) if numbered else []
    if missing := [name for name in columns if name not in header]:
        raise DataError(f"{path}: the first row must name the columns, and it lacks {', '.join(missing)}")
    places = {
        name: place
        for place, name in enumerate(header)
        if name in columns or name in optional or (matching and matching.fullmatch(name))
    }
    if repeated := [name for name, count in Counter(header).items() if count > 1 and name in places]:
        raise DataError(f"{path}: more than one column is named {repeated[0]}")
    if tell_unused and (unused := [name for name in header if name and name not in places]):
        logger.warning("%s: these columns are not used: %s", path, ", ".join(unused))
    result = []
    for number, cells in numbered[1:]:
        if any(cells[len(header) :]):
            raise DataError(f"{path}: row {number} has {len(cells)} cells, and the header has {len(header)}")
        cells += [""] * (len(header) - len(cells))  # Excel may leave empty cells off the end
        result.append(row := Row({name: cells[place] for name, place in places.items()}))
        row.number = number
    return result


def images_by_stem(folder: Path, pattern: str) -> dict[str, Path]:
    """The files under the folders that match `pattern`, by name without suffix. Copies often change the suffix."""
    files = (
        path
        for top in sorted(folder.glob(pattern), reverse=True)
        for path in top.rglob("*")
        if path.is_file()
    )
    return {path.stem: path for path in files}


def _find_header(lines: Sequence[str], columns: Collection[str]) -> tuple[int, str]:
    """The number of lines above it, and its delimiter: spreadsheets in many languages use semicolons."""
    for number, line in enumerate(lines[: _MOST_TITLE_LINES + 1]):
        for delimiter in sorted(_DELIMITERS, key=line.count, reverse=True):
            if set(columns) <= set(_names(line.replace('"', "").split(delimiter))):
                return number, delimiter
    return 0, max(_DELIMITERS, key=next(filter(str.strip, lines), "").count)


def _names(cells: Sequence[str]) -> list[str]:
    return ["_".join(cell.lower().split()) for cell in cells]
