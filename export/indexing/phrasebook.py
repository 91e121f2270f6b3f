"""Give a bundle a site's wording, or take it out again. It needs neither images nor torch."""

import hashlib
import logging
from collections.abc import Collection, Iterable
from pathlib import Path

import msgspec

from kgrrg.export.indexing.site_phrases import LEAST_PATIENTS, phrases_of
from kgrrg.trainer.data.formats import load_indexable
from kgrrg.trainer.data.report_table import load_reports, patient_of
from kgrrg.trainer.errors import DataError
from kgrrg_sdk.assessment import Assessment, Finding
from kgrrg_sdk.bundle.contents import BUNDLE, Bundle
from kgrrg_sdk.bundle.manifest import PHRASEBOOK_FILE
from kgrrg_sdk.schema import LUNGS, PLEURA, Schema
from kgrrg_sdk.template import Template
from kgrrg_sdk.writing.phrases import joined, sentences_on

logger = logging.getLogger(__name__)


def add_wording(model: Path, data: Path, output: Path) -> None:
    """Write `model` to `output` with the wording of the reports in `data`, in place of any that it had."""
    BUNDLE.check_writable(output)
    bundle, reports = Bundle(model), _reports(data)
    head = bundle.model.findings
    wording = phrases_of(reports.values(), head.schema, {own.name for own in head.labels if own.assessed})
    if not (wording.denials or wording.phrases):
        raise DataError(
            f"{data}: no sentence is shared by {LEAST_PATIENTS} patients' English findings sections and speaks only "
            "of findings that the model assesses; a template can give your words instead"
        )
    # The digests say whose reports it came from, and not who has which sentence.
    content = msgspec.to_builtins(wording) | {"studies": sorted(_digests(reports))}
    _write(bundle, msgspec.json.format(msgspec.json.encode(content)), output)
    kept = [denial.text for denial in wording.denials]
    kept += (_example(name, wording, head.schema) for name in wording.phrases)
    logger.info("\n  ".join([f"from {len(reports)} reports, drafts take these sentences:", *kept]))


def remove_wording(model: Path, output: Path) -> None:
    """Write `model` to `output` without its site's wording."""
    BUNDLE.check_writable(output)
    if PHRASEBOOK_FILE not in (bundle := Bundle(model)).stored.files:
        raise DataError(f"{model} has no site's wording")
    _write(bundle, b"", output)


def is_worded_by(bundle: Bundle, studies: Collection[str]) -> bool:
    """Whether any of them gave the bundle its wording."""
    if PHRASEBOOK_FILE not in bundle.stored.files:
        return False
    return not _digests(studies).isdisjoint(
        msgspec.json.decode(bundle.stored.read(PHRASEBOOK_FILE))["studies"]
    )


def _example(name: str, wording: Template, schema: Schema) -> str:
    finding = Finding(name, "present", side="left" if schema[name].section in (LUNGS, PLEURA) else None)
    return joined(sentences_on([name], Assessment((finding,), schema), wording))


def _reports(data: Path) -> dict[str, tuple[str, str]]:
    """Each study's patient and findings section."""
    if data.is_file() and data.suffix.lower() != ".json":
        return {
            own.study: (patient_of(own, data), own.report.findings)
            for own in load_reports(data).studies
            if own.is_english
        }
    return {study.id: (study.patient, study.findings_text) for study in load_indexable(data).studies}


def _digests(studies: Iterable[str]) -> set[str]:
    return {hashlib.sha256(study.encode()).hexdigest()[:16] for study in studies}


def _write(bundle: Bundle, phrasebook: bytes, output: Path) -> None:
    with bundle.copied(output, [PHRASEBOOK_FILE]) as folder:
        if phrasebook:
            (folder / PHRASEBOOK_FILE).write_bytes(phrasebook)
