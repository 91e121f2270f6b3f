"""From a study's outcome to the documents that its routes are owed."""

import hashlib
import io
import uuid
from collections.abc import Collection
from dataclasses import astuple

from pydicom import dcmread

from kgrrg_sdk import formats
from kgrrg_sdk.formats.originals import Unchanged, identity_in
from kgrrg_sdk.formats.registry import FORMATS
from kgrrg_sdk.report import Outcome, Report
from kgrrg_sdk.services.deliveries.outbox import Document
from kgrrg_sdk.services.dicom.settings import NodeSettings
from kgrrg_sdk.services.dicom.spool import Job


def new_documents(
    outcome: Outcome, job: Job, kinds: Collection[str], settings: NodeSettings
) -> list[Document]:
    """None of a kind whose last one still holds, as when the images were only sent again. A refusal is only JSON.

    Raises:
        InputError: The draft cannot take one of these forms.
    """
    report = outcome.report
    images = Unchanged.of(report) if report else None
    facts = _facts(report, images) if report and images else (outcome.status, outcome.reason)
    basis, documents = hashlib.sha256(repr((sorted(job.images), *facts)).encode()).hexdigest(), []
    for kind in kinds:
        if (last := job.last_documents.get(kind)) and last.basis == basis:
            continue
        if kind == "json":
            line = formats.to_json(outcome, images, identifiers=settings.identifiers)
            documents.append(Document(kind, str(uuid.uuid4()), basis, line.encode()))
        elif report and images:
            uid, content = _written(kind, report, images, last, settings)
            documents.append(Document(kind, uid, basis, content))
    return documents


def _facts(report: Report, images: Unchanged) -> tuple[object, ...]:
    patient = astuple(identity_in([original.tags for original in images.originals]))
    return patient, (
        report.text,
        [round(finding.probability, 2) for finding in report.findings],
        len(report.warnings),
    )


def _written(
    kind: str, report: Report, images: Unchanged, last: Document | None, settings: NodeSettings
) -> tuple[str, bytes]:
    """The id that a receiver knows it by, and its bytes."""
    if kind == "fhir":
        return str(uuid.uuid4()), formats.to_fhir_transaction(
            report, images, systems=settings.fhir_systems
        ).encode()
    if kind == "hl7":
        message = formats.to_hl7(
            report, images, corrects=bool(last), names=settings.hl7.names if settings.hl7 else None
        )
        return message.split("|")[9], message.encode()  # MSH-10
    content = getattr(formats, FORMATS[kind].writer)(report, images, replaces=last and last.content)
    return dcmread(io.BytesIO(content), specific_tags=["SOPInstanceUID"]).SOPInstanceUID, content
