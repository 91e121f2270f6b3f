"""Whatever the decoder scores, a plain draft says all that the assessment holds and nothing else."""

import random
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from calls import seeing
from kgrrg.trainer.evaluation.denials import _goes_beyond, denied_by, lost_facts
from kgrrg.trainer.stages.imagined import imagined_assessment
from kgrrg_sdk import Assessment, Finding, FindingEvidence, Region, Reporter, Section, Template, Triplet
from kgrrg_sdk.bundle.contents import DEFAULT_BUNDLE, Bundle
from kgrrg_sdk.formats import from_json, to_json, to_text
from kgrrg_sdk.report import Outcome
from kgrrg_sdk.runtime.cpu import CpuBackend, CpuDecoding
from kgrrg_sdk.runtime.interface import TOP_K, Candidates, FusionInput, Rows
from kgrrg_sdk.runtime.self_check import stored_check
from kgrrg_sdk.schema import KNOWN
from kgrrg_sdk.services.metrics import Metrics
from kgrrg_sdk.template import Denial
from kgrrg_sdk.text.sentences import split_sentences
from kgrrg_sdk.text.vocabulary import END
from kgrrg_sdk.writing.decoding.decoder import Searches, decode
from kgrrg_sdk.writing.decoding.facts import tokens_of
from kgrrg_sdk.writing.decoding.grounding import Grammar
from kgrrg_sdk.writing.decoding.speculation import NgramTable
from kgrrg_sdk.writing.phrases import compose
from kgrrg_sdk.writing.plan import plan_of, usual_denials

BUNDLE = Bundle(DEFAULT_BUNDLE)
MODEL, GRAMMAR = BUNDLE.model, Grammar(BUNDLE.model.vocabulary)
BASE = (Region(0, (0.2, 0.8), (0.1, 0.6, 0.4, 0.9)),)


def imagined(seed):
    return imagined_assessment(MODEL.findings, random.Random(seed))


@pytest.fixture(scope="module")
def written():
    """By the real decoder, for any assessments at once."""
    backend, check = CpuBackend(BUNDLE, 1), stored_check(BUNDLE)
    table = NgramTable.from_arrays(BUNDLE.stored.arrays("ngrams.npz"))

    def write(assessments, speculate=True):
        searches, seen = Searches(MODEL, table if speculate else None), check["vision.visual_tokens"]
        studies = [
            FusionInput(seen, check["entity_vectors"], check["entity_bias"], tokens_of(plan_of(own), own))
            for own in assessments
        ]
        return decode(
            backend, studies, [searches.plain(GRAMMAR.start(plan_of(a), a), 1) for a in assessments]
        )

    return write


@settings(max_examples=500)
@given(st.integers(0, 10**6), st.booleans())
def test_any_path_through_the_masks_is_true_and_whole(seed, by_section):
    assessment, chance = imagined(seed), random.Random(seed)
    if not (plan := plan_of(assessment, by_section=by_section)):
        return
    draft = GRAMMAR.start(plan, assessment, by_section)
    while (token := chance.choice(list(draft.following))) != END:
        draft = draft.then(token)
    text = " ".join(sentence.text for sentence in draft.sentences)
    report = SimpleNamespace(
        text=text,
        findings=assessment.findings,
        assessment=assessment,
        schema=assessment.schema,
        style="plain",
    )
    assert (lost_facts(report), [own for own in split_sentences(text) if _goes_beyond(own, report)]) == (
        [],
        [],
    )
    assert usual_denials(assessment) <= denied_by(report)
    is_denial = [assessment[own.findings[0]].call == "absent" for own in draft.sentences]
    assert is_denial == sorted(is_denial)
    template = Template({"lungs": Section("Lungs")} if by_section else {})
    assert set(compose(assessment, template, draft.sentences).sentences) == set(draft.sentences)


def test_the_device_masks_before_it_ranks():
    backend, check = CpuBackend(BUNDLE, 1), stored_check(BUNDLE)
    study = FusionInput(check["vision.visual_tokens"], *(check[name] for name in FusionInput._fields[1:]))
    unlikeliest = np.argsort(check["log_probs"][1, 0])[:2].tolist()
    with backend.decoding([study]) as session:
        (tokens,), _ = session.step({0: Rows([int(check["tokens"][0])], [0], [0], [0], [0], [unlikeliest])})[
            0
        ]
    assert set(tokens[:2]) == set(unlikeliest)


def test_the_packaged_decoder_is_sure_of_its_drafts_and_words_them_alike_in_any_company(written):
    assessments = [own for own in map(imagined, range(40)) if 0 < len(plan_of(own)) < 7]
    together = written(assessments)
    assert all(best.finished and best.score > -1.25 * len(best.tokens) for best in together)
    assert [best.tokens for best in together] == [written([own], False)[0].tokens for own in assessments]
    fixed = [compose(own, Template()).sentences for own in assessments]
    assert (
        sum(best.draft.sentences != own for best, own in zip(together, fixed, strict=True)) > len(fixed) / 2
    )


def test_a_broken_decoder_is_noticed_and_counted(reporter, chest, monkeypatch):
    def noise(self, rows):
        """Every token is about as likely as any other."""
        scores = sorted(
            np.random.default_rng(0).normal(-np.log(len(MODEL.vocabulary)), 0.5, TOP_K), reverse=True
        )
        return {
            study: Candidates([[*own][::-1][:TOP_K] for own in step.allowed], [scores] * len(step.tokens))
            for study, step in rows.items()
        }

    with seeing("effusion"):
        sound = reporter.generate(chest)
        monkeypatch.setattr(CpuDecoding, "step", noise)
        broken = reporter.generate(chest)
    assert (sound.worded_by, broken.worded_by, from_json(to_json(broken)).worded_by) == (
        "decoder",
        "fallback",
        "fallback",
    )
    assert (broken.text, broken.findings) == (compose(sound.assessment, Template()).text, sound.findings)
    assert ["The decoder failed" in to_text(own) for own in (sound, broken)] == [False, True]
    metrics = Metrics(reporter)
    metrics.count(Outcome("ok", (), None, None, broken, "", "", "", "cpu"), 0)
    assert b'kgrrg_worded_total{by="fallback"} 1.0' in metrics.page()


def linked(with_graph):
    def finding(name, *triplets, **facts):
        evidence = FindingEvidence((), 0, 0, tuple(Triplet(name, *own) for own in triplets) * with_graph)
        return Finding(
            name, "present", **{"side": "right", "zone": "lower"} | facts, regions=BASE, evidence=evidence
        )

    basal = "located_at", "base"
    findings = (
        finding("pneumothorax", zone="upper", severity="small"),
        finding("effusion", basal, severity="small"),
        finding("opacity", basal, ("suggestive_of", "possible atelectasis")),
        finding("atelectasis", basal),
        Finding("cardiomegaly", "present", severity="mild"),
        Finding("low_lung_volumes", "present"),
    )
    return Assessment(findings, MODEL.findings.schema)


def test_the_graph_supplies_the_links_and_the_impression_concludes(written):
    draft = compose(linked(True), Template())
    assert draft.text == (
        "Small right apical pneumothorax. Small right pleural effusion with adjacent basilar opacity, likely "
        "atelectasis. The heart is mildly enlarged. Lung volumes are low."
    )
    assert draft.impression == (
        "Small right pneumothorax. Small right pleural effusion with adjacent basilar atelectasis. Mild cardiomegaly."
    )
    assert (
        "Right basilar opacity with atelectasis. Small right pleural effusion."
        in compose(linked(False), Template()).text
    )
    first, *others = written([linked(True)])[0].draft.sentences
    assert first.text.endswith("right apical pneumothorax.")
    assert any(own.text.endswith("with adjacent basilar opacity, likely atelectasis.") for own in others)


def test_the_packaged_graph_has_those_links(reporter, chest):
    with seeing("opacity", "atelectasis", "effusion"):
        triplets = reporter.generate(chest).evidence.triplets
    assert {("effusion", "located_at", "base"), ("opacity", "located_at", "base")} <= set(triplets)
    assert any(own[:2] == ("opacity", "suggestive_of") and "atelectasis" in own.target for own in triplets)


def test_a_shadow_on_the_other_side_is_not_adjacent():
    findings = [replace(f, side="left") if f.name == "effusion" else f for f in linked(True).findings]
    assert "adjacent" not in compose(Assessment(tuple(findings), MODEL.findings.schema), Template()).text


def test_a_correction_leaves_the_decoders_other_sentences_as_they_were(reporter, chest):
    with seeing():
        normal = reporter.generate(chest)
    edited = normal.edited(findings=[{"name": "atelectasis", "call": "present", "side": "left"}])
    sections = [{KNOWN[name].section for name in own.findings} for own in normal.sentences]
    kept = [own for own, named in zip(normal.sentences, sections, strict=True) if "lungs" not in named]
    assert (edited.sentences[0].text, "clear" in edited.text) == ("Left-sided atelectasis.", False)
    assert set(kept) <= set(edited.sentences)


def test_a_routine_draft_reads_as_a_normal_report(chest):
    with seeing():
        report = Reporter(device="cpu").generate(chest)
    assert (report.impression, len(report.sentences) <= 5) == ("No acute cardiopulmonary abnormality.", True)
    assert "are clear." in report.text
    assert "Not assessed: bones, " in to_text(report)
    assert "emphysema" not in to_text(report)


@pytest.mark.parametrize("added", ["Mild pulmonary edema.", "Emphysema.", "Left consolidation."])
def test_the_lungs_are_not_clear_beside_a_readers_disease(reporter, chest, added):
    with seeing():
        normal = reporter.generate(chest)
    assert ["clear" in own.text for own in (normal, normal.edited(text=f"{normal.text} {added}"))] == [
        True,
        False,
    ]


def test_nor_in_a_sites_words():
    denied = [Finding(name, "absent") for name in ("lung_lesion", "opacity", "edema", "atelectasis")]
    site = Template(denials=(Denial("The lung fields are clear.", tuple(own.name for own in denied)),))
    texts = [
        compose(Assessment((*denied, *more), MODEL.findings.schema), site).text
        for more in ([], [Finding("emphysema", "present")])
    ]
    assert ["clear" in text for text in texts] == [True, False]


def test_a_denial_that_clear_lungs_imply_may_be_deleted(reporter, chest):
    with seeing():
        normal = reporter.generate(chest)
    text = " ".join(
        own.text for own in normal.sentences if not {"edema", "consolidation"}.issuperset(own.findings)
    )
    edited = normal.edited(text=text)
    assert (text != normal.text, edited.text, edited.priority) == (True, text, "routine")


def test_the_drafts_own_likely_is_no_hedge_of_a_readers(reporter, chest):
    report = reporter.generate(chest)
    report = replace(report, draft=compose(linked(True), Template()))
    edited = report.edited(text=report.text.replace("Small right pleural", "Large right pleural"))
    assert [(f.name, f.severity) for f in edited.findings if f.edited] == [("effusion", "large")]


def test_the_impression_gives_a_cause_no_place_that_it_lacks():
    findings = [
        replace(f, side=None) if f.name == "atelectasis" else f
        for f in map(linked(True).__getitem__, ("opacity", "atelectasis"))
    ]
    draft = compose(Assessment(tuple(findings), MODEL.findings.schema), Template())
    assert draft.impression == "Right basilar opacity, likely atelectasis."


def test_a_mass_has_its_own_sentence_and_a_vendors_shadows_share_one():
    place = {"side": "right", "zone": "lower"}
    findings = [Finding(name, "present", **place) for name in ("opacity", "atelectasis", "lung_lesion")]
    assert compose(Assessment(tuple(findings), MODEL.findings.schema), Template()).text == (
        "Right basilar lung nodule or mass. Right basilar opacity with atelectasis."
    )
