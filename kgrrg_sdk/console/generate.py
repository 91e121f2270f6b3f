"""Draft many studies for a person at a terminal: the work behind `kgrrg generate`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from kgrrg_sdk.console.progress import with_progress
from kgrrg_sdk.formats import to_text
from kgrrg_sdk.formats.registry import FORMATS
from kgrrg_sdk.report import LONGEST_TEXT
from kgrrg_sdk.reporter import Reporter
from kgrrg_sdk.studies.discovery import find_studies
from kgrrg_sdk.studies.files import StudyFiles
from kgrrg_sdk.studies.output_folder import OutputFolder


class WrongCallError(ValueError):
    """The options cannot be followed."""


class NeedsFolderError(WrongCallError):
    """The results cannot go to a stream."""


@dataclass(frozen=True)
class GenerateCommand:
    """The settings of one `kgrrg generate`."""

    format: str = "text"
    output: Path | None = None
    beam: int | None = None
    same_study: bool = False
    force: bool = False
    indication: str | None = None
    technique: str | None = None
    identifiers: bool = False

    def __post_init__(self) -> None:
        if max(len(self.indication or ""), len(self.technique or "")) > LONGEST_TEXT:
            raise WrongCallError(
                f"the indication and the technique may each have up to {LONGEST_TEXT:,} characters"
            )

    def run(self, reporter: Reporter, paths: Sequence[str], results: TextIO, messages: TextIO) -> bool:
        """Draft every study under `paths`. True if there was one, and none was refused or failed."""
        form = FORMATS[self.format]
        folder = OutputFolder(self.output, form, self._settings(reporter)) if self.output else None
        found = [
            item for item in find_studies(paths, self.same_study) if not (folder and folder.is_result(item))
        ]
        if form.one_a_file and not folder:
            if (studies := sum(isinstance(item, StudyFiles) for item in found)) > 1:
                raise NeedsFolderError(
                    f"there are {studies} studies, and each needs a file of its own: give --output"
                )
            if form.suffix.endswith(".dcm") and results.isatty():
                raise NeedsFolderError("DICOM is binary: give --output")
        waiting = [
            item for item in found if not (folder and isinstance(item, StudyFiles) and folder.is_done(item))
        ]
        counts = Counter({"already done": len(found) - len(waiting)})
        outcomes = reporter.generate_all(
            waiting, beam=self.beam, force=self.force, indication=self.indication, technique=self.technique
        )
        outcomes, write_line = with_progress(outcomes, len(waiting), messages)
        for drafted, item in zip(outcomes, waiting, strict=True):
            outcome, document = form.render(drafted, identifiers=self.identifiers)
            if not outcome.report:
                write_line(to_text(outcome), messages)
            if folder:
                if outcome.status != "skipped":
                    folder.write(item, outcome, document)
            elif outcome.report and form.one_a_file:
                # As bytes, since a page declares its encoding, and the terminal's may be another.
                results.buffer.write(document if isinstance(document, bytes) else document.encode())
            elif outcome.report or self.format == "json":
                rule = f"\n{'-' * 88}\n\n" if self.format == "text" and counts["drafted"] else ""
                write_line(f"{rule}{document!s}", results)
            results.flush()
            counts["drafted" if outcome.report else outcome.status] += 1
        if folder or len(found) > 1:
            messages.write(", ".join(f"{count} {status}" for status, count in counts.items() if count) + "\n")
        if counts.total() == counts["skipped"]:
            messages.write("error: no images were found\n")
            return False
        return not (counts["refused"] or counts["error"])

    def _settings(self, reporter: Reporter) -> tuple[object, ...]:
        """All that changes a draft. Those left at their defaults add nothing, so that older folders resume."""
        later = {
            "style": reporter.style != "plain",
            "template": reporter.template.sections,
            "findings": reporter.schema != reporter.description.findings.schema and reporter.schema,
            "notes": (self.indication, self.technique) != (None, None) and (self.indication, self.technique),
            "identifiers": self.identifiers,
        }
        changed = [setting for setting in later.items() if setting[1]]
        return reporter.bundle_hash, reporter.operating_point, self.beam, self.force, *changed
