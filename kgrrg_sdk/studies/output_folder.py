"""A folder with one file for each study, which a rerun can carry on."""

import hashlib
import os
import re
from collections import defaultdict
from pathlib import Path

from kgrrg_sdk.bundle.atomic import replacing
from kgrrg_sdk.errors import KgrrgError
from kgrrg_sdk.formats.registry import Format
from kgrrg_sdk.report import Outcome
from kgrrg_sdk.studies.files import StudyFiles


class OutputFolder:
    """A draft is `STEM-KEY-STATE.SUFFIX`, after one of its files. A failure is `STEM-KEY.failed.*`.

    The key keeps apart files of one name in different folders. The state changes with any of the study's
    files, and with `settings`. Nothing from a header goes into a name.
    """

    def __init__(self, folder: Path, form: Format, settings: object) -> None:
        self.folder, self._settings = folder, settings
        self._suffix, self._failed = form.suffix, form.failure_suffix
        self._states: dict[tuple[str, ...], str] = {}
        self._earlier: dict[str, list[str]] = defaultdict(list)
        ours = re.compile(
            rf"(.+-[0-9a-f]{{12}})(?:-[0-9a-f]{{8}}{re.escape(self._suffix)}|{re.escape(self._failed)})"
        )
        try:
            folder.mkdir(parents=True, exist_ok=True)
            for path in folder.iterdir():
                if name := ours.fullmatch(path.name):
                    self._earlier[name[1]].append(path.name)
        except OSError as error:
            raise KgrrgError(f"cannot use the folder {folder}: {error.strerror}") from error

    def is_done(self, study: StudyFiles) -> bool:
        """Whether the study has a draft from the same files and settings."""
        return self._draft_name(study.paths) in self._earlier.get(_first_stem(study.paths), ())

    def write(self, outcome: Outcome, content: str | bytes) -> None:
        """Save `content` whole, in place of earlier results for any of the study's files."""
        failed = outcome.status != "ok"
        sources = outcome.sources
        name = f"{_first_stem(sources)}{self._failed}" if failed else self._draft_name(sources)
        try:
            with replacing(self.folder / name) as partial:
                partial.write_bytes(content if isinstance(content, bytes) else f"{content}\n".encode())
            for earlier in {old for path in sources for old in self._earlier.pop(_stem(path), ())} - {name}:
                path = self.folder / earlier
                # The refusal may be a passing fault, so a draft is set aside and not lost.
                if failed and ".failed." not in earlier and path.exists():
                    path.replace(self.folder / f"{earlier}.outdated")
                path.unlink(missing_ok=True)
        except OSError as error:
            raise KgrrgError(f"cannot write {self.folder / name}: {error.strerror}") from error

    def _draft_name(self, sources: tuple[str, ...]) -> str:
        # Kept from the first look, so that a file which changes while it is drafted is drafted again.
        if sources not in self._states:
            self._states[sources] = _digest(repr((self._settings, sorted(map(_file_state, sources)))))[:8]
        return f"{_first_stem(sources)}-{self._states[sources]}{self._suffix}"


def _file_state(path: str) -> tuple[int, ...]:
    try:
        status = Path(path).stat()
    except (OSError, ValueError):
        return ()
    # A copy may keep its old modification time, but not its change time.
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def _first_stem(sources: tuple[str, ...]) -> str:
    return min(map(_stem, sources))


def _stem(source: str) -> str:
    path = os.path.abspath(source)  # noqa: PTH100 (links are not followed)
    readable = re.sub(r"[^\w-]+", "_", Path(path).stem)[:48].strip("_-") or "study"
    return f"{readable}-{_digest(path)[:12]}"


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()
