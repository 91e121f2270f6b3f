"""Each format by its name, for the command and the HTTP service."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from kgrrg_sdk import formats
from kgrrg_sdk.errors import InputError
from kgrrg_sdk.report import Outcome

if TYPE_CHECKING:
    from kgrrg_sdk.formats.originals import Images


@dataclass(frozen=True)
class Format:
    """A way to write a draft. One with `one_a_file` cannot be strung together on a stream."""

    suffix: str
    media_type: str
    writer: str  # in `kgrrg_sdk.formats`, which imports it when it is first used
    needs_images: bool = True
    one_a_file: bool = False

    def render(
        self, outcome: Outcome, images: "Images" = None, identifiers: bool = False
    ) -> tuple[Outcome, str | bytes]:
        """The document. If the draft cannot take this form, the outcome becomes a refusal.

        `identifiers` is for JSON, since the other formats either always have them or never do.
        """
        write = getattr(formats, self.writer)
        try:
            if identifiers and write is formats.to_json:
                return outcome, write(outcome, images, identifiers=True)
            if outcome.report and self.needs_images:
                return outcome, write(outcome.report, images)
        except InputError as error:
            outcome = outcome.refused(error)
        return outcome, formats.to_text(outcome) if self.needs_images else write(outcome)

    @property
    def failure_suffix(self) -> str:
        """For a study without a draft. Formats do not share one, since they may share a folder."""
        return f".failed{self.suffix}" + ".txt" * self.needs_images


FORMATS = {
    "text": Format(".txt", "text/plain", "to_text", needs_images=False),
    "json": Format(".json", "application/json", "to_json", needs_images=False),
    "sr": Format(".dcm", "application/dicom", "to_sr", one_a_file=True),
    "key-image": Format(".key.dcm", "application/dicom", "to_key_image", one_a_file=True),
    "measurements": Format(".measurements.dcm", "application/dicom", "to_measurements", one_a_file=True),
    "fhir": Format(".fhir.json", "application/fhir+json", "to_fhir"),
    "html": Format(".html", "text/html", "to_html", one_a_file=True),
}
