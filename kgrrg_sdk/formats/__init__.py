"""Reports as people and programs read them."""

import importlib
from typing import TYPE_CHECKING

from kgrrg_sdk.formats.json_line import to_json
from kgrrg_sdk.formats.plain_text import to_text

if TYPE_CHECKING:
    from kgrrg_sdk.formats.dicom_measurements import to_measurements
    from kgrrg_sdk.formats.dicom_sr import to_sr
    from kgrrg_sdk.formats.fhir import to_fhir, to_fhir_transaction
    from kgrrg_sdk.formats.fhir_resources import IdentifierSystems
    from kgrrg_sdk.formats.hl7_message import Hl7Names, to_hl7
    from kgrrg_sdk.formats.html_page import to_html
    from kgrrg_sdk.formats.key_image import to_key_image
else:
    # highdicom alone takes longer to import than a whole `kgrrg generate` does to run.
    _MODULES = {
        "Hl7Names": "hl7_message",
        "IdentifierSystems": "fhir_resources",
        "to_fhir": "fhir",
        "to_fhir_transaction": "fhir",
        "to_hl7": "hl7_message",
        "to_html": "html_page",
        "to_key_image": "key_image",
        "to_measurements": "dicom_measurements",
        "to_sr": "dicom_sr",
    }

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


__all__ = [
    "Hl7Names",
    "IdentifierSystems",
    "to_fhir",
    "to_fhir_transaction",
    "to_hl7",
    "to_html",
    "to_json",
    "to_key_image",
    "to_measurements",
    "to_sr",
    "to_text",
]
