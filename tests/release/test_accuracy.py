"""Floors for the packaged model, which a blind model or a fixed report falls through.

The drafts are read here by a few plain words, since our labeller is what makes text and findings agree.
"""

import re

import numpy as np
import pytest
from sklearn.metrics import f1_score, roc_auc_score

from kgrrg.trainer.data.formats import load_data
from kgrrg_sdk import Reporter
from phantoms import frontal

WORDS = {
    "cardiomegaly": r"cardiomegaly|(heart|cardiac silhouette).* enlarged|enlarged heart",
    "opacity": r"opacit|consolidation",  # which is a kind of it
    "edema": r"edema",
    "atelectasis": r"atelecta",
    "effusion": r"effusion",
}
FLOORS = {"mean_auroc": 0.82, "least_auroc": 0.72, "text_f1": 0.48, "normal_called_normal": 0.8}
EACH_KIND = 45  # of validation studies with a finding, and without


def stated(text):
    """The findings that a sentence names without denying them."""
    sentences = [part for part in text.lower().split(".") if not re.search(r"\b(no|not|without)\b", part)]
    return {name for name, words in WORDS.items() if any(re.search(words, part) for part in sentences)}


def listed(report):
    return {finding.name for finding in report.findings if finding.present} & set(WORDS)


def probabilities(report):
    by_name = {finding.name: finding.probability for finding in report.findings}
    return [by_name[name] for name in WORDS]


def under_the_floor(labels, scores, texts):
    truth, said = (
        np.array([[n in names for n in WORDS] for names in s]) for s in (labels, map(stated, texts))
    )
    aurocs = roc_auc_score(truth, scores, average=None)
    figures = {
        "mean_auroc": aurocs.mean(),
        "least_auroc": aurocs.min(),
        "text_f1": f1_score(truth, said, average="micro"),
        "normal_called_normal": 1 - said[~truth.any(axis=1)].any(axis=1).mean(),
    }
    return {name for name, floor in FLOORS.items() if not figures[name] >= floor}


@pytest.fixture(scope="module")
def validation(shared, reporter):
    """The collection's own labels, and our drafts."""
    studies = load_data(shared / "iu-xray").with_frontals("val")
    ill = [study for study in studies if study.labels & set(WORDS)][:EACH_KIND]
    well = [study for study in studies if not study.labels & set(WORDS)][:EACH_KIND]
    return [s.labels for s in ill + well], [reporter.generate(s.views, force=True) for s in ill + well]


@pytest.mark.xdist_group("accuracy")
def test_the_model_is_above_its_floors_and_the_controls_are_not(validation):
    labels, reports = validation
    scores, texts = np.array([probabilities(r) for r in reports]), np.array([r.text for r in reports])
    assert under_the_floor(labels, scores, texts) == set()

    others = np.random.default_rng(0).permutation(len(labels))
    assert under_the_floor(labels, scores[others], texts[others]) >= {"mean_auroc", "text_f1"}
    for fixed in set(texts):
        assert "text_f1" in under_the_floor(labels, scores, [fixed] * len(labels))


@pytest.mark.xdist_group("accuracy")
def test_validation_drafts_state_exactly_their_findings(validation):
    reports = validation[1]
    assert [stated(report.text) for report in reports] == list(map(listed, reports))
    assert set().union(*map(listed, reports)) == set(WORDS)


def test_the_public_chests_opacities_are_seen_and_a_clear_phantom_has_none(reporter, chest):
    report = reporter.generate(chest)
    assert "opacity" in listed(report) & stated(report.text)
    clear = reporter.generate(frontal(np.random.default_rng(0), shape=chest.shape), force=True)
    assert "opacity" not in listed(clear) | stated(clear.text)


@pytest.mark.parametrize("operating_point", ["balanced", "sensitive"])
def test_drafts_state_exactly_their_findings(chest, operating_point):
    rng = np.random.default_rng(0)
    images = [chest, chest**2, chest[60:], chest[:, 40:], np.sqrt(chest)]
    images += [frontal(rng, bool(n & 1), bool(n & 2), chest.shape) for n in range(4)]
    with Reporter(device="cpu", operating_point=operating_point) as reporter:
        reports = [reporter.generate(image, force=True) for image in images]
    assert [stated(report.text) for report in reports] == list(map(listed, reports))
    assert len({frozenset(listed(report)) for report in reports}) >= 2
