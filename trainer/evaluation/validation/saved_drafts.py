"""Drafts as `generate` or the webhook saved them: JSON lines in a file, or in the files of a folder."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import msgspec

from kgrrg.trainer.errors import DataError
from kgrrg_sdk.assessment import Call, Priority
from kgrrg_sdk.report import Status

_SUFFIXES = (".json", ".jsonl", ".ndjson")


class Listed(msgspec.Struct, frozen=True):
    """A finding. Lines of earlier releases say less of it."""

    name: str
    call: Call
    critical: bool | None = None
    pathology: bool | None = None


class _Line(msgspec.Struct):
    status: Status
    model: str
    bundle_hash: str = ""
    study_uid: str | None = None
    accession_number: str | None = None
    patient_id: str | None = None
    report: str | None = None
    impression: str | None = None
    priority: Priority | None = None
    findings: list[Listed] = []
    findings_by: str | None = None
    edited: bool = False


class Saved(NamedTuple):
    """A study's last line. It has no `priority` if the study was refused, or its draft withdrawn."""

    study_uid: str
    accession_number: str
    model: str
    priority: Priority | None
    calls: dict[str, Call]
    text: str
    impression: str


@dataclass
class SavedDrafts:
    """`left_out` has each line that cannot be scored, and why."""

    # By study and patient, as UIDs get reused.
    studies: dict[tuple[str, str], Saved] = field(default_factory=dict)
    findings: dict[str, Listed] = field(default_factory=dict)
    replaced: int = 0
    left_out: list[tuple[str, str]] = field(default_factory=list)


def read_drafts(path: Path) -> SavedDrafts:
    """Files are read from the oldest to the newest, and a study's later line replaces its earlier one."""
    if not path.exists():
        raise DataError(f"{path}: no such file or folder")
    found = (file for file in path.rglob("*") if file.suffix.lower() in _SUFFIXES and file.is_file())
    files = sorted(found, key=lambda file: (file.stat().st_mtime_ns, file)) if path.is_dir() else [path]
    drafts, shared_calls = SavedDrafts(), dict[tuple[tuple[str, Call], ...], dict[str, Call]]()
    for file in files:
        for number, line in _lines(file):
            place = f"{file.relative_to(path) if path.is_dir() else file.name}, line {number}"
            if line is None:
                drafts.left_out.append((place, "it is not a line of kgrrg's JSON"))
            elif line.status == "skipped":
                continue
            elif not (key := line.study_uid or line.accession_number):
                drafts.left_out.append((place, "it has neither a study UID nor an accession number"))
            elif line.edited:  # which would credit the model with the reader's corrections
                drafts.left_out.append((place, "a reader has edited it"))
            else:
                calls = tuple((own.name, own.call) for own in line.findings)
                drafts.findings.update((own.name, own) for own in line.findings)
                _keep(drafts, key, line, shared_calls.setdefault(calls, dict(calls)))
    if not drafts.studies:
        cause = f"; {': '.join(drafts.left_out[0])}" if drafts.left_out else ""
        raise DataError(f"{path}: there is no draft to score, as `generate --format json` writes them{cause}")
    return drafts


def _keep(drafts: SavedDrafts, study: str, line: _Line, calls: dict[str, Call]) -> None:
    key, by = (study, line.patient_id or ""), line.findings_by or line.model
    earlier = drafts.studies.pop(key, None) or drafts.studies.pop((study, ""), None)
    drafts.replaced += bool(earlier)
    drafts.studies[key] = Saved(
        line.study_uid or "",
        line.accession_number or (earlier.accession_number if earlier else ""),
        sys.intern(f"{by} (bundle {line.bundle_hash[:12]})" if by == line.model else by),
        line.priority if line.status == "ok" else None,
        calls,
        sys.intern(line.report or ""),
        sys.intern(line.impression or ""),
    )


def _lines(file: Path) -> Iterator[tuple[int, _Line | None]]:
    """A file that was laid out for reading counts as one line."""
    decoder = msgspec.json.Decoder(_Line)

    def decoded(text: str) -> _Line | None:
        try:
            return decoder.decode(text)
        except (msgspec.DecodeError, RecursionError):
            return None

    try:
        with file.open(encoding="utf-8-sig") as lines:
            for number, text in enumerate(lines, start=1):
                if number == 1 and text.strip() == "{":
                    text += lines.read()
                if text.strip():
                    yield number, decoded(text)
    except UnicodeDecodeError:
        raise DataError(f"{file}: not UTF-8; Windows PowerShell's > writes UTF-16, so use --output") from None
