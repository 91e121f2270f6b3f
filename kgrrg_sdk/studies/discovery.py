"""Find the studies among files, folders and DICOMDIRs, reading headers only."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Literal, TypeGuard

from pydicom import Dataset
from pydicom.multival import MultiValue

from kgrrg_sdk.errors import InputError, NotAnImageError
from kgrrg_sdk.imaging.guard import guarded
from kgrrg_sdk.imaging.header import read_header
from kgrrg_sdk.imaging.reading import peek
from kgrrg_sdk.studies.files import StudyFiles, UnusableFile


def find_studies(
    paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    same_study: bool = False,
    ignore: Path | None = None,
) -> list[StudyFiles | UnusableFile]:
    """Group DICOM files by StudyInstanceUID, in the order in which they are met.

    Any other image is a study of its own. With `same_study`, all images make one study. Folders are searched,
    except for the folder `ignore`.
    """
    found: dict[tuple[str, str], list[str] | UnusableFile] = {}
    seen: set[tuple[int, int] | str] = set()

    def add(path: str, named: bool) -> None:
        if (identity := _identity(path)) in seen:
            return
        seen.add(identity)
        try:
            dataset = peek(path)
            if dataset is not None and "DirectoryRecordSequence" in dataset:
                for listed in _listed_files(path, dataset):
                    if named or not Path(listed).exists():
                        add(listed, named=False)
                if not named:
                    raise NotAnImageError("a DICOMDIR, whose images are read where they lie")
                return
            with guarded("the DICOM header is damaged"):
                uid = None if dataset is None else read_header(dataset).study_uid
        except InputError as error:
            skipped = not named and isinstance(error, NotAnImageError)
            if skipped or not same_study:
                status: Literal["refused", "skipped"] = "skipped" if skipped else "refused"
                found["file", path] = UnusableFile(path, status, f"{path}: {error}")
                return
            uid = None  # The study must not be drafted as if it had no such view.
        group = found.setdefault(("all", "") if same_study else ("uid", uid) if uid else ("file", path), [])
        assert isinstance(group, list)
        group.append(path)

    def note_unreadable(error: OSError) -> None:
        reason = f"{error.filename}: cannot open the folder: {error.strerror}"
        found["file", error.filename] = UnusableFile(error.filename, "refused", reason)

    for given in (os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)):
        if not os.path.isdir(given):  # noqa: PTH112 (`Path.is_dir` raises on some bad names)
            add(given, named=True)
            continue
        for path in _walk(given, ignore, note_unreadable):
            add(path, named=False)
    return [
        StudyFiles(tuple(item), key if kind == "uid" else None) if isinstance(item, list) else item
        for (kind, key), item in found.items()
    ]


def is_collection(given: object) -> TypeGuard[str | os.PathLike[str]]:
    """Whether `given` is the path of a folder or a DICOMDIR."""
    if not isinstance(given, str | os.PathLike):
        return False
    return os.path.isdir(given) or Path(given).name.upper() == "DICOMDIR"  # noqa: PTH112


def _walk(folder: str, ignore: Path | None, on_error: Callable[[OSError], None]) -> Iterator[str]:
    visited = {_identity(folder), *([_identity(str(ignore))] if ignore else [])}
    for parent, folders, files in os.walk(folder, onerror=on_error, followlinks=True):
        fresh = []
        for name in sorted(folders):
            # A link may lead back up the tree.
            if (identity := _identity(str(Path(parent, name)))) not in visited:
                visited.add(identity)
                fresh.append(name)
        folders[:] = fresh
        yield from (str(Path(parent, name)) for name in sorted(files))


def _identity(path: str) -> tuple[int, int] | str:
    try:
        status = Path(path).stat()
    except (OSError, ValueError):
        return path
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path)


def _listed_files(path: str, directory: Dataset) -> list[str]:
    files = []
    with guarded("the DICOMDIR is damaged"):
        for record in directory.DirectoryRecordSequence:
            if not (parts := record.get("ReferencedFileID")):
                continue
            place = Path(path).parent
            for part in parts if isinstance(parts, MultiValue) else [parts]:
                if part in ("", "..") or Path(part).name != part:
                    raise NotAnImageError("the DICOMDIR points outside its own folder")
                # Linux shows the upper-case names of a CD in lower case.
                place /= (
                    part.lower() if not (place / part).exists() and (place / part.lower()).exists() else part
                )
            files.append(str(place))
    if not files:
        raise NotAnImageError("the DICOMDIR lists no files")
    return files
