"""What `kgrrg calibrate` and `kgrrg index` gain: a data set's validation split stands for a site's own studies.

The model reads each study once. Both commands' own code then runs on those readings.
"""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tabulate import tabulate

from kgrrg.trainer.calibration.site import read_studies
from kgrrg.trainer.calibration.validation import carried_over, validated_adaptation
from kgrrg.trainer.data.formats import load_data
from kgrrg.trainer.data.study import Study
from kgrrg.trainer.evaluation.statistics import micro_f1
from kgrrg.trainer.targets.truth import label_matrix
from kgrrg_sdk.arrays import Floats, Integers
from kgrrg_sdk.bundle.contents import DEFAULT_BUNDLE, Bundle
from kgrrg_sdk.bundle.description import FindingHead
from kgrrg_sdk.knowledge.base import KnowledgeBase
from kgrrg_sdk.knowledge.cases import Cases
from kgrrg_sdk.knowledge.findings import FindingKnowledge
from kgrrg_sdk.perception.calls import decide

FEW, DRAWS = 100, 10


class Read(NamedTuple):
    """A row for each study."""

    probabilities: Floats
    places: Floats
    truth: Floats

    def rows(self, chosen: Integers) -> "Read":
        return Read(*(part[chosen] for part in self))


def read(bundle: Bundle, studies: Sequence[Study]) -> Read:
    kept, readings = zip(
        *((s, r._replace(frontal=r.query)) for s, r in read_studies(bundle, studies, False)), strict=True
    )
    probabilities, places = (
        np.stack([r.probabilities for r in readings]),
        np.stack([r.places for r in readings]),
    )
    return Read(probabilities, places, label_matrix(kept, bundle.model.findings.schema))


def f1(head: FindingHead, probabilities: Floats, truth: Floats) -> float:
    present = np.array([[finding.present for finding in decide(head, row).findings] for row in probabilities])
    cells = ~np.isnan(truth) & [label.main for label in head.labels]
    return float(micro_f1(truth[cells] == 1, present[cells]))


def calibrated(bundle: Bundle, site: Read, test: Read) -> float:
    head, patients = bundle.model.findings, list(map(str, range(len(site.truth))))
    fitted = validated_adaptation(head, site.probabilities, site.truth, patients).head
    return f1(fitted, carried_over(test.probabilities, head, fitted), test.truth)


def indexed(bundle: Bundle, site: Read, test: Read) -> float:
    head, cases = bundle.model.findings, Cases.of(list(map(str, range(len(site.truth)))), *site, added=True)
    knowledge = FindingKnowledge(replace(KnowledgeBase.of(bundle), cases=cases), head.schema)
    return f1(head, np.stack(list(map(knowledge.refined, test.probabilities, test.places))), test.truth)


def scores(bundle: Bundle, site: Read, test: Read) -> dict[str, str]:
    random, row = (
        np.random.default_rng(0),
        {"As shipped": f"{f1(bundle.model.findings, test.probabilities, test.truth):.3f}"},
    )
    draws = [site.rows(random.permutation(len(site.truth))[:FEW]) for _ in range(DRAWS)]
    for name, adapt in (("Calibrated", calibrated), ("Indexed", indexed)):
        few = [adapt(bundle, draw, test) for draw in draws]
        row[f"{name} on {FEW}"] = f"{np.mean(few):.3f} (least {min(few):.3f})"
        row[f"{name} on all"] = f"{adapt(bundle, site, test):.3f}"
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="+", help="data sets with val and test splits")
    parser.add_argument("--model", type=Path, default=DEFAULT_BUNDLE)
    options, rows = parser.parse_args(), []
    bundle = Bundle(options.model)
    for path in options.data:
        data = load_data(path).in_terms_of(bundle.model.findings.schema)
        site, test = (read(bundle, data.with_frontals(split)) for split in ("val", "test"))
        rows.append({"Finding F1": f"{data.name}, {len(site.truth)} studies"} | scores(bundle, site, test))
    print(tabulate(rows, "keys", "github", disable_numparse=True))


if __name__ == "__main__":
    main()
