"""Draft chest X-ray reports offline. A draft is for a radiologist to verify, and is no diagnosis."""

import logging
from typing import TYPE_CHECKING

from kgrrg_sdk.errors import (
    BundleError,
    DeviceError,
    DeviceLostError,
    DeviceMemoryError,
    ImageTooLargeError,
    InputError,
    KgrrgError,
    NotAnImageError,
    ServiceError,
    SettingsError,
    StudyError,
    UnreadableImageError,
    UnsuitableImageError,
)
from kgrrg_sdk.findings.schema import Concept
from kgrrg_sdk.report import (
    Case,
    Evidence,
    Finding,
    FindingEvidence,
    Measurements,
    Neighbour,
    Notice,
    Outcome,
    Region,
    Report,
    Sentence,
    View,
)
from kgrrg_sdk.reporter import Reporter
from kgrrg_sdk.studies.files import StudyFiles, UnusableFile
from kgrrg_sdk.text.entities import Triplet
from kgrrg_sdk.text.labeller import label_report
from kgrrg_sdk.version import __version__
from kgrrg_sdk.writing.template import Section, Template

if TYPE_CHECKING:
    from kgrrg_sdk.studies.discovery import find_studies
else:

    def __getattr__(name: str) -> object:
        # It needs pydicom, which `Reporter` imports while the graphs load.
        if name != "find_studies":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from kgrrg_sdk.studies.discovery import find_studies

        return find_studies


# Messages about engines and devices reach only a host that asks for them.
logging.getLogger(__name__).addHandler(logging.NullHandler())

__all__ = [
    "BundleError",
    "Case",
    "Concept",
    "DeviceError",
    "DeviceLostError",
    "DeviceMemoryError",
    "Evidence",
    "Finding",
    "FindingEvidence",
    "ImageTooLargeError",
    "InputError",
    "KgrrgError",
    "Measurements",
    "Neighbour",
    "NotAnImageError",
    "Notice",
    "Outcome",
    "Region",
    "Report",
    "Reporter",
    "Section",
    "Sentence",
    "ServiceError",
    "SettingsError",
    "StudyError",
    "StudyFiles",
    "Template",
    "Triplet",
    "UnreadableImageError",
    "UnsuitableImageError",
    "UnusableFile",
    "View",
    "__version__",
    "find_studies",
    "label_report",
]
