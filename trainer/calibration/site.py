"""Write a bundle that is calibrated to a site: the work behind `kgrrg calibrate`."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import expit
from tabulate import tabulate
from tqdm import tqdm

from kgrrg.trainer.calibration.validation import FOLDS, Adaptation, carried_over, validated_adaptation
from kgrrg.trainer.data.study import DataSet, Study
from kgrrg.trainer.errors import DataError
from kgrrg.trainer.targets.truth import label_matrix
from kgrrg_sdk.arrays import Floats
from kgrrg_sdk.bundle.contents import BUNDLE, Bundle
from kgrrg_sdk.bundle.description import FindingHead
from kgrrg_sdk.bundle.manifest import KNOWLEDGE_FILE
from kgrrg_sdk.errors import InputError
from kgrrg_sdk.knowledge.base import KnowledgeBase
from kgrrg_sdk.knowledge.cases import log_odds
from kgrrg_sdk.pipeline import Pipeline, Request
from kgrrg_sdk.runtime.cpu import CpuBackend
from kgrrg_sdk.runtime.parallel import batches_of, parallel_map, worker_count

logger = logging.getLogger(__name__)

_LEAST_PATIENTS = 20
_SUFFIX = "-calibrated"


class Reading(NamedTuple):
    """What calibration and indexing keep of the model's reading of a study."""

    query: Floats
    probabilities: Floats
    places: Floats
    frontal: Floats


def calibrate_bundle(data: DataSet, model: Path, output: Path) -> Adaptation:
    """Fit `model` to every labelled study of `data` that it has not learnt from, apart from a given test split."""
    BUNDLE.check_writable(output)
    bundle = Bundle(model)
    head, studies = bundle.model.findings, _usable(data, bundle)
    _check_enough(studies)
    read = list(read_studies(bundle, studies, force=False))
    _check_enough(studies := [study for study, _ in read])
    truth = label_matrix(studies, head.schema)
    result = validated_adaptation(
        head,
        np.stack([reading.probabilities for _, reading in read]),
        truth,
        [study.patient for study in studies],
    )
    if not result.before:
        raise DataError("none of the model's findings is present in one study here and absent in another")
    _write(bundle, result.head, f"{data.description}: {len(studies)} studies", output)
    return result


def read_studies(bundle: Bundle, studies: Sequence[Study], force: bool) -> Iterator[tuple[Study, Reading]]:
    """What the model makes of each. One that is refused is named, and left out."""
    pipeline = Pipeline(CpuBackend(bundle, 1), bundle)
    batches = batches_of((Request(study.images, 1, force) for study in studies), CpuBackend.batch_size)
    readings = chain.from_iterable(parallel_map(pipeline.readings, batches, worker_count()))
    for study, reading in zip(tqdm(studies, desc="reading", mininterval=1), readings, strict=True):
        if isinstance(reading, InputError):
            logger.warning("%s is left out: %s", study.id, reading)
        elif isinstance(reading, Exception):
            raise reading
        else:
            yield (
                study,
                Reading(
                    reading.query, reading.probabilities, reading.places, reading.frontal.checked.frame.pixels
                ),
            )


def format_adaptation(result: Adaptation) -> str:
    """Each figure before, and after."""
    rows = [
        [
            "",
            "positives",
            "F1",
            "positives ruled out",
            "negatives ruled out",
            "mean probability",
            "prevalence",
        ]
    ]
    for name, old in result.before.items():
        new = result.after[name]
        rows.append(
            [
                name.replace("_", " "),
                str(old.positives),
                f"{old.f1:.3f} > {new.f1:.3f}",
                f"{old.positives_ruled_out} > {new.positives_ruled_out}",
                f"{old.negatives_ruled_out:.0%} > {new.negatives_ruled_out:.0%}",
                f"{old.mean_probability:.3f} > {new.mean_probability:.3f}",
                f"{old.prevalence:.3f}",
            ]
        )
    notes = [f"Each cell is before > after. After is cross-validated in {FOLDS} folds, by patient."]
    if not result.moved_thresholds:
        notes.append(
            "Moving the reporting thresholds gained nothing, so the same studies are called present as before."
        )
    assessed = ", ".join(label.words for label in result.head.labels if label.assessed and label.threshold)
    return "\n".join(
        [tabulate(rows, "firstrow", disable_numparse=True), "", *notes, f"Assessed: {assessed or 'none'}."]
    )


def _usable(data: DataSet, bundle: Bundle) -> list[Study]:
    data, cases = data.in_terms_of(bundle.model.findings.schema).labelled(), KnowledgeBase.of(bundle).cases
    added = set(cases.case_ids[cases.case_added].tolist()) if cases else set()
    learnt = set(KnowledgeBase.of(bundle).index.study_ids.tolist()) - added
    studies = [s for s in data.studies if s.frontals and (data.automatic_split or s.split != "test")]
    if any(source.name == data.name and source.credit == data.description for source in bundle.model.sources):
        learnt |= {study.id for study in data.training}
    # A site's own numbers may be the same as a collection's, so a few that match prove nothing.
    if 2 * (seen := sum(study.id in learnt for study in studies)) > len(studies):
        logger.warning("the model learnt from %d of these studies, so they are left out", seen)
        return [study for study in studies if study.id not in learnt]
    return studies


def _check_enough(studies: Sequence[Study]) -> None:
    if (patients := len({study.patient for study in studies})) < _LEAST_PATIENTS:
        raise DataError(
            f"calibration needs labelled studies of at least {_LEAST_PATIENTS} patients, outside the test split and "
            f"new to the model; there are {patients}"
        )


def _write(bundle: Bundle, head: FindingHead, origin: str, output: Path) -> None:
    model, knowledge = bundle.model, KnowledgeBase.of(bundle)
    if cases := knowledge.cases:
        probabilities = carried_over(expit(cases.case_logits.astype(np.float32)), model.findings, head)
        knowledge = replace(
            knowledge, cases=replace(cases, case_logits=log_odds(probabilities).astype(np.float16))
        )
    model = replace(
        model,
        name=model.name.removesuffix(_SUFFIX) + _SUFFIX,
        training_data=f"{model.training_data}; calibrated on {origin}",
        findings=head,
    )
    with bundle.copied(output, [KNOWLEDGE_FILE], replace(bundle.manifest, model=model)) as folder:
        np.savez_compressed(folder / KNOWLEDGE_FILE, allow_pickle=False, **knowledge.to_arrays())
