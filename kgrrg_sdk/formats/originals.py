"""Go back to the images behind a report, which itself holds neither pixels nor who the patient is."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime
from typing import TypeAlias, cast

from pydicom import Dataset

from kgrrg_sdk.errors import InputError, StudyError
from kgrrg_sdk.imaging.guard import guarded
from kgrrg_sdk.imaging.header import code_of, text_of
from kgrrg_sdk.imaging.reading import Radiograph, peek, read_radiograph
from kgrrg_sdk.imaging.sources import Source, is_list_of_sources
from kgrrg_sdk.report import Report, View
from kgrrg_sdk.studies.discovery import is_collection

#: What `Reporter.generate` was given. It may be left out if that was files or a folder.
Images: TypeAlias = Source | Sequence[Source] | None

_TIME = re.compile(r"(?:[01]\d|2[0-3])(?:[0-5]\d(?:[0-5]\d(?:\.\d{1,6})?)?)?")


@dataclass(frozen=True, repr=False)
class Identity:
    """Whose study it is. A date, time or sex that is not valid DICOM is left out."""

    name: str = ""
    id: str = ""
    issuer: str = ""
    born: date | None = None
    sex: str = ""
    accession: str = ""
    study_id: str = ""
    study_date: date | None = None
    study_time: str = ""
    referrer: str = ""

    @property
    def display_name(self) -> str:
        """The name as people write it, in each script that the header has."""
        scripts = []
        for script in self.name.split("="):
            family, given, middle, prefix, *suffix = (script + "^^^").split("^")
            rest = " ".join(filter(None, (prefix, given, middle, *suffix)))
            scripts.append(", ".join(filter(None, (family, rest))))
        return " / ".join(filter(None, scripts))


@dataclass(frozen=True, repr=False)
class Original:
    """A view, read again. A picture or an array has no `tags`."""

    view: View
    radiograph: Radiograph
    tags: Dataset | None


def originals_of(report: Report, images: Images) -> list[Original]:
    """One for each view. A draft must never go out with another picture or name, so each is checked."""
    if not isinstance(report, Report):
        raise TypeError(f"this format takes a Report, not {type(report).__name__}")
    originals = []
    for view in report.views:
        source = _source_of(view, report, images)
        try:
            original = Original(view, read_radiograph(source), peek(source))
        except InputError as error:
            raise type(error)(f"{view.source}: {error}") from None
        if original.radiograph.fingerprint != view.fingerprint:
            raise StudyError(f"{view.source}: this is not the image that the report was drafted from")
        originals.append(original)
    return originals


def _source_of(view: View, report: Report, images: Images) -> Source:
    if images is None or is_collection(images):
        if re.fullmatch(r"<image \d+>", view.source):
            raise ValueError("this report was not drafted from files, so give its images too")
        return view.source
    given = images if is_list_of_sources(images) else [cast(Source, images)]
    if len(given) != len(report.sources):
        raise ValueError(f"give the {len(report.sources)} images that the report was drafted from, in order")
    return given[report.sources.index(view.source)]


def identity_in(headers: Sequence[Dataset | None], masked: Collection[str] = ()) -> Identity:
    """The study's identity, each field from the first header that has it.

    In the `masked` tags, a question mark stands for each character outside ASCII.
    """

    def text(keyword: str) -> str:
        value = next(filter(None, (text_of(header, keyword) for header in headers if header)), "")
        return re.sub(r"[^ -~]", "?", value) if keyword in masked else value

    with guarded("the DICOM header is damaged"):
        sexes = (code_of(header, "PatientSex") for header in headers if header)
        return Identity(
            name=text("PatientName"),
            id=text("PatientID"),
            issuer=text("IssuerOfPatientID"),
            born=_date(text("PatientBirthDate")),
            sex=next((sex for sex in sexes if sex in ("F", "M", "O")), ""),
            accession=text("AccessionNumber"),
            study_id=text("StudyID"),
            study_date=_date(text("StudyDate")),
            study_time=time if _TIME.fullmatch(time := text("StudyTime").replace(":", "")) else "",
            referrer=text("ReferringPhysicianName"),
        )


def _date(text: str) -> date | None:
    # Old devices put full stops in a date.
    if re.fullmatch(r"[12]\d{7}", digits := re.sub(r"[.-]", "", text)):
        with suppress(ValueError):
            return datetime.strptime(digits, "%Y%m%d").date()
    return None
