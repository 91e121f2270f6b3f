"""Measure the text labeller against the Indiana collection's MeSH codes, and against CheXpert's labeller."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from tabulate import tabulate

from kgrrg.trainer.data.iu import load_iu
from kgrrg.trainer.data.study import Study
from kgrrg.trainer.data.tables import read_table
from kgrrg.trainer.evaluation.statistics import micro_f1
from kgrrg.trainer.targets.label_columns import LABEL_COLUMNS, marks_of
from kgrrg.trainer.targets.labels import Mark
from kgrrg_sdk.findings.schema import NO_FINDING, STANDARD
from kgrrg_sdk.text.labeller import asserted_findings


def read_chexpert(folder: Path) -> dict[str, frozenset[str]]:
    return {
        f"CXR{row['uid']}": STANDARD.with_parents(
            {name for name, mark in marks_of(row).items() if mark is Mark.PRESENT} - {NO_FINDING}
        )
        for row in read_table(folder / "chexpert_labels.csv", ["uid"], LABEL_COLUMNS)
    }


def scores(truth: Sequence[frozenset[str]], found: Sequence[frozenset[str]]) -> list[float]:
    wanted, got = (np.array([STANDARD.flags(present) for present in side]) for side in (truth, found))
    main = np.isin(STANDARD.names, STANDARD.main_names)
    return [len(truth), micro_f1(wanted[:, main], got[:, main]), micro_f1(wanted, got)]


def whole_report(study: Study) -> frozenset[str]:
    return asserted_findings(f"{study.findings_text}. {study.impression}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the Indiana collection's folder")
    folder = parser.parse_args().data
    data, chexpert = load_iu(folder), read_chexpert(folder)
    rows = []
    for split, studies in (("all", data.studies), ("test", data.split("test"))):
        both = [study for study in studies if study.id in chexpert and study.findings_text]
        theirs, ours = [chexpert[s.id] for s in both], [asserted_findings(s.findings_text) for s in both]
        rows += [
            [
                split,
                "ours, whole report",
                "MeSH",
                *scores([s.labels for s in studies], list(map(whole_report, studies))),
            ],
            [split, "ours, findings section", "CheXpert", *scores(theirs, ours)],
            [split, "CheXpert", "MeSH", *scores([s.labels for s in both], theirs)],
        ]
    headings = ("Split", "Labeller", "Against", "Studies", "F1, five findings", "F1, 14 labels")
    print(tabulate(rows, headings, "github", floatfmt=".3f"))


if __name__ == "__main__":
    main()
