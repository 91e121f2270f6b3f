"""The figures against independent implementations. Every sentence here is made up."""

import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.bleu.bleu import Bleu
from sklearn import metrics
from typer.testing import CliRunner

from kgrrg.cli import app
from kgrrg.trainer.evaluation import statistics
from kgrrg.trainer.evaluation.defects import find_defects
from kgrrg.trainer.evaluation.findings import score_finding
from kgrrg.trainer.evaluation.language import Protocol, protocol_words
from kgrrg.trainer.targets.overlap import References

REPORTS = st.lists(st.sampled_from("abcd"), min_size=5, max_size=20).map(" ".join)


@given(st.lists(st.tuples(REPORTS, REPORTS), min_size=1, max_size=6))
def test_bleu_is_pycocoevalcaps(pairs):
    references, drafts = zip(*pairs, strict=True)
    sides = (
        {row: [" ".join(protocol_words(text))] for row, text in enumerate(side)}
        for side in (references, drafts)
    )
    expected = Bleu(4).compute_score(*sides, verbose=0)[0][3]
    assert Protocol(references * 3).bleu_4(references, drafts) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("seed", range(5))
def test_the_fast_scorer_of_the_wording_search_gives_the_protocols_figures(seed):
    random = np.random.default_rng(seed)
    candidate, *references = (
        " ".join(random.choice(list("abcdef"), random.integers(8, 70))) for _ in range(12)
    )
    slow = Protocol(references * 3).score(references, [candidate] * len(references))
    fast = References(references).score(candidate, np.full(len(references), 1 / len(references)))
    assert fast == pytest.approx([slow[name].value for name in ("bleu_4", "rouge_l", "cider")], abs=2e-4)


@pytest.mark.parametrize("seed", range(3))
def test_classification_figures_are_scikit_learns(seed):
    random = np.random.default_rng(seed)
    truth, scores = random.random((60, 4)) < 0.3, random.integers(6, size=(60, 4))
    said, known = scores > 3, np.ones_like(truth)
    mean_auroc, macro_f1 = map(statistics.over_known_columns, (statistics.auroc, statistics.micro_f1))
    assert mean_auroc(truth, scores, known) == pytest.approx(metrics.roc_auc_score(truth, scores))
    assert statistics.micro_f1(truth, said) == pytest.approx(metrics.f1_score(truth, said, average="micro"))
    assert macro_f1(truth, said, known) == pytest.approx(metrics.f1_score(truth, said, average="macro"))
    assert statistics.precision(truth, said) == pytest.approx(
        metrics.precision_score(truth, said, average="micro")
    )
    assert statistics.specificity(truth, said) == pytest.approx(
        metrics.recall_score(~truth, ~said, average="micro")
    )


def test_the_interval_of_a_mean_is_the_textbooks():
    values = np.random.default_rng(0).normal(size=400)
    margin = 1.96 * values.std() / 20
    assert statistics.estimate(np.mean, values).interval == pytest.approx(
        values.mean() + np.array([-margin, margin]), abs=0.015
    )


def test_a_finding_without_positives_has_no_figures():
    scores = score_finding(
        np.zeros(3, bool), np.array([0.01, 0.01, 0.7]), np.array([False, False, True]), False
    )
    assert (scores.auroc.value, scores.sensitivity.value, scores.specificity.value) == (None, None, 0.6667)
    assert [(group.studies, group.mean_probability) for group in scores.calibration] == [(2, 0.01), (1, 0.7)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Gross cardiomegaly. Both lungs clear.", set()),
        ("The XXXX look intact.", {"placeholder"}),
        ("Gross cardiomegaly is unchanged.", {"comparison"}),
        ("Ribs intact. Hila normal. Ribs intact.", {"repeated_sentence"}),
        ("Opacity in the. Ribs intact.", {"cut_off_sentence"}),
        ("Ribs intact. Hila", {"cut_off_sentence"}),
        ("Lingular atelectasis. Both lungs clear.", {"contradiction"}),
        ("A rib fracture. The bones look intact.", {"contradiction"}),
    ],
)
def test_defects(text, expected):
    assert find_defects(text) == expected


def test_the_command_prints_and_writes_the_controls(tiny_data, tiny_bundle, tmp_path):
    """In the free style, since this model has too few positives to assess anything."""
    arguments = ["evaluate", tiny_data, "--model", tiny_bundle, "--output", tmp_path / "out"]
    arguments += ["--style", "free"]
    printed = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout
    result = json.loads((tmp_path / "out" / "evaluation.json").read_text())
    page = (tmp_path / "out" / "evaluation.html").read_text(encoding="utf-8")
    f1 = {name: result[name]["finding_f1"]["value"] for name in ("drafts", "fixed_report", "shuffled_images")}
    assert f1["drafts"] > 0.85 > max(f1["fixed_report"], f1["shuffled_images"])
    assert result["nearest_neighbour"]["finding_f1"]["value"] > 0.85
    assert result["fixed_report"]["distinct_reports"] == 1 < result["drafts"]["distinct_reports"]
    assert result["agreement"] == 1
    assert (result["drafts"]["language"]["meteor"]["value"] is not None) == bool(shutil.which("java"))
    for words in ("BLEU-1", "ROUGE-L", "CIDEr", "shuffled images", "Clinical F1", f"{f1['drafts']:.3f} ("):
        assert words in printed
        assert words in page
    assert page.count('src="data:image/svg+xml') == page.count("src=") == 2
