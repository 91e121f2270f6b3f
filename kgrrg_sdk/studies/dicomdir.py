"""The files that a DICOMDIR lists, and the study that it gives each."""

from dataclasses import dataclass
from pathlib import Path

from pydicom import Dataset
from pydicom.dataelem import RawDataElement
from pydicom.multival import MultiValue

from kgrrg_sdk.errors import NotAnImageError, UnreadableImageError
from kgrrg_sdk.imaging.guard import guarded
from kgrrg_sdk.imaging.header import code_of, text_of

_END_OF_SEQUENCE = b"\xfe\xff\xdd\xe0"


@dataclass(frozen=True)
class Listing:
    """A directory record that refers to a file."""

    path: str
    is_image: bool
    study_uid: str | None


def listings_in(path: str, directory: Dataset) -> list[Listing]:
    """In the order of the records. `directory` was read from `path`."""
    listings, latest = [], ""
    with guarded("the DICOMDIR is damaged"):
        if _is_cut(Path(path), directory):
            raise UnreadableImageError(
                "the DICOMDIR is cut short, and may not list every image; give its folder"
            )
        records = list(directory.DirectoryRecordSequence)
        linked = _studies_by_offset(records)
        for record in records:
            kind = code_of(record, "DirectoryRecordType")
            if kind == "STUDY":
                latest = text_of(record, "StudyInstanceUID")
            if parts := record.get("ReferencedFileID"):
                # An editor that rewrites the records may leave their offsets stale.
                study_uid = linked.get(record.seq_item_tell, latest) or None
                listings.append(Listing(_place(Path(path).parent, parts), kind in ("IMAGE", ""), study_uid))
    if not listings:
        raise NotAnImageError("the DICOMDIR lists no files")
    return listings


def _is_cut(path: Path, directory: Dataset) -> bool:
    """pydicom gives the records that are left without a word."""
    sequence = directory.get_item("DirectoryRecordSequence")
    if isinstance(sequence, RawDataElement):
        return len(sequence.value or b"") < sequence.length
    return (
        _END_OF_SEQUENCE not in path.read_bytes()[sequence.value[-1].seq_item_tell if sequence.value else 0 :]
    )


def _studies_by_offset(records: list[Dataset]) -> dict[int, str]:
    """The StudyInstanceUID above each record. Records form a tree by their offsets, and may lie in any order."""
    unvisited, studies = {record.seq_item_tell: record for record in records}, {}
    for study in (record for record in records if code_of(record, "DirectoryRecordType") == "STUDY"):
        offsets = [study.get("OffsetOfReferencedLowerLevelDirectoryEntity", 0)]
        while offsets:
            if (record := unvisited.pop(offset := offsets.pop(), None)) is not None:
                studies[offset] = text_of(study, "StudyInstanceUID")
                offsets.append(record.get("OffsetOfTheNextDirectoryRecord", 0))
                offsets.append(record.get("OffsetOfReferencedLowerLevelDirectoryEntity", 0))
    return studies


def _place(place: Path, parts: str | MultiValue[str]) -> str:
    for part in parts if isinstance(parts, MultiValue) else [parts]:
        if part in ("", "..") or Path(part).name != part:
            raise NotAnImageError("the DICOMDIR points outside its own folder")
        # Linux shows the upper-case names of a CD in lower case.
        place /= part.lower() if not (place / part).exists() and (place / part.lower()).exists() else part
    return str(place)
