"""Measure what `kgrrg index` changes on the test split, by adding the validation studies to the packaged model."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from tabulate import tabulate

from kgrrg.export.indexing.update import add_studies
from kgrrg.trainer.data.iu import load_iu
from kgrrg.trainer.data.study import DataSet
from kgrrg.trainer.evaluation.language import Protocol
from kgrrg.trainer.evaluation.texts import score_texts
from kgrrg_sdk import Reporter
from kgrrg_sdk.bundle import DEFAULT_BUNDLE, Bundle


def measure(data: DataSet, bundle: Path) -> tuple[dict[str, object], list[str]]:
    """The figures, and the drafts."""
    studies, knowledge, reporter = data.split("test"), Bundle(bundle).knowledge, Reporter(bundle)
    reports = [reporter.generate(study.frontals + study.laterals, force=True) for study in studies]
    texts, added = [report.text for report in reports], {study.id for study in data.split("val")}
    scores = score_texts(studies, texts, Protocol(study.findings_text for study in data.split("train")))
    cites = [any(other.id in added for other in report.evidence.neighbours) for report in reports]
    figures: dict[str, object] = {
        "Studies": len(knowledge.index.study_ids),
        "Entities": len(knowledge.graph.entities),
        "Triplets": len(knowledge.graph.triplets),
        "Cite an added study": np.mean(cites),
        "BLEU-4": scores.language["bleu_4"].value,
        "CIDEr": scores.language["cider"].value,
        "Finding F1": scores.finding_f1.value,
    }
    return figures, texts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the Indiana collection's folder")
    data = load_iu(parser.parse_args().data)
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        add_studies(DEFAULT_BUNDLE, data.split("val"), Path(folder, "bundle"))
        print(f"indexing took {time.perf_counter() - started:.0f} s")
        (before, old), (after, new) = measure(data, DEFAULT_BUNDLE), measure(data, Path(folder, "bundle"))
    print(tabulate([{"Index": "before"} | before, {"Index": "after"} | after], "keys", "github", ".3f"))
    print(f"{sum(one != other for one, other in zip(old, new, strict=True))} of {len(old)} drafts changed")


if __name__ == "__main__":
    main()
