"""What a header holds that a document must not copy as it reads: undecodable text, and invalid UIDs."""

import re
from collections.abc import Sequence

from pydicom import Dataset
from pydicom.charset import ESC, convert_encodings, default_encoding

from kgrrg_sdk.imaging.guard import guarded
from kgrrg_sdk.imaging.header import WRITTEN_TAGS, text_of

_UID = re.compile(r"(?:0|[1-9][0-9]*)(?:\.(?:0|[1-9][0-9]*))*")
_NO_TEXT = re.compile("[\\ufffd\\x1b\\x80-\\x9f]")  # what pydicom makes of bytes that are not in the set


def is_uid(text: str) -> bool:
    """Whether DICOM, and so FHIR, allows `text` as a UID."""
    return len(text) <= 64 and bool(_UID.fullmatch(text))


def undecodable_tags(headers: Sequence[Dataset | None]) -> dict[str, Dataset]:
    """The tags of `identity_in` whose bytes are not in their image's character set, each with that image."""
    tags = {}
    with guarded("the DICOM header is damaged"):
        for keyword in WRITTEN_TAGS:
            header = next((header for header in headers if header and text_of(header, keyword)), None)
            if header and not _is_decodable(header, keyword):
                tags[keyword] = header
    return tags


def undecodable_warning(tags: Sequence[str], treatment: str) -> list[str]:
    """A warning if there are any `tags`, which says what the document did with them."""
    fault = f"the image's SpecificCharacterSet cannot decode its {' and '.join(tags)}"
    return [f"{fault}, so {treatment}; check whose study this is"] if tags else []


def stored_bytes(header: Dataset, keyword: str) -> bytes | None:
    """A tag as it is in the file. None if the caller's own code has decoded it."""
    value = getattr(header.get_item(keyword), "value", None)
    return value.rstrip(b"\0 ") if isinstance(value, bytes) else None


def _is_decodable(header: Dataset, keyword: str) -> bool:
    if _NO_TEXT.search(text := text_of(header, keyword)):
        return False
    if text.isascii():
        return True
    # Where ASCII or an unknown set is declared, pydicom guesses Latin-1.
    encodings = convert_encodings(header.get("SpecificCharacterSet"))
    if stored := stored_bytes(header, keyword):
        return encodings[0] != default_encoding or stored.partition(ESC)[0].isascii()
    was_guessed = bool(header.original_character_set) and max(text) <= "\xff"
    return not (was_guessed and set(encodings) == {default_encoding})
