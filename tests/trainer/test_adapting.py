"""Fine-tuning, `kgrrg index` and `kgrrg graph`."""

import csv
import io
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

import phantoms
import tiny
from commands import run, succeed
from dicom_files import save_dicom
from kgrrg.export import speculation
from kgrrg.export.bundle import export_bundle
from kgrrg.export.indexing import update as indexing
from kgrrg.trainer import pipeline
from kgrrg.trainer import start as starting
from kgrrg.trainer.checkpoint import DEFAULT_CHECKPOINT, load_checkpoint
from kgrrg.trainer.config import PRESETS
from kgrrg.trainer.data.formats import load_data
from kgrrg.trainer.model.text_encoder import TextEncoder
from kgrrg_sdk import Reporter
from kgrrg_sdk.bundle.contents import Bundle
from kgrrg_sdk.formats import to_fhir, to_html, to_sr, to_text
from kgrrg_sdk.imaging.reading import read_image
from kgrrg_sdk.knowledge.base import KnowledgeBase
from kgrrg_sdk.text.labeller import sentence_claims
from kgrrg_sdk.text.sentences import split_sentences


def write_table(folder, count, normal="The pulmonary vasculature is normal.", **columns):
    rng, rows = np.random.default_rng(1), [("study", "image", "view", "report", *columns)]
    for number in range(count):
        image = phantoms.save_png(folder / f"{number}.png", phantoms.frontal(rng, big_heart=number % 2))
        heart = "The heart is enlarged." if number % 2 else "Patchy lingular scarring."
        rows.append((f"site-{number}", image.name, "PA", f"FINDINGS: {heart} {normal}", *columns.values()))
    with (folder / "site.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return folder / "site.csv"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return write_table(tmp_path_factory.mktemp("site"), 4)


@pytest.fixture(scope="module")
def indexed(site, tiny_bundle):
    succeed("index", site, "--model", tiny_bundle, "--output", site.parent / "bundle", "--force")
    return site.parent / "bundle"


def test_indexed_studies_are_cited_without_their_text(site, indexed):
    report = Reporter(indexed).generate(site.parent / "2.png", force=True)
    assert ("site-2", 1, None) in [(n.id, round(n.score, 3), n.report) for n in report.evidence.neighbours]
    assert not any(b"lingular scarring" in path.read_bytes() for path in indexed.iterdir())


def test_new_knowledge_is_embedded_as_training_would(indexed, tiny_bundle, tiny_config):
    before, after = KnowledgeBase.of(Bundle(tiny_bundle)), KnowledgeBase.of(Bundle(indexed))
    assert (after.graph.counts() - before.graph.counts())["scarring", "located_at", "lingula"] == 2
    sentences = [after.graph.sentence(row) for row in range(len(after.graph.entities))]
    expected = TextEncoder(tiny_config.knowledge.encoder, None).embed(sentences)
    np.testing.assert_allclose(after.entity_vectors, expected, atol=0.01)


def test_indexing_twice_counts_once_and_removal_gives_the_first_bundle(site, indexed, tiny_bundle, tmp_path):
    copy = shutil.copytree(indexed, tmp_path / "bundle")
    succeed("index", site, "--output", copy, "--force", "--with-text")
    assert KnowledgeBase.of(Bundle(copy)).graph.counts() == KnowledgeBase.of(Bundle(indexed)).graph.counts()
    assert "lingular scarring" in " ".join(
        to_text(Reporter(copy).generate(site.parent / "2.png", force=True)).split()
    )

    (tmp_path / "gone.csv").write_text("Study\nsite-0\nsite-2\n")
    succeed("index", tmp_path / "gone.csv", "--remove", "--model", copy, "--output", copy)
    assert "scarring" not in KnowledgeBase.of(Bundle(copy)).graph.entities
    assert set(KnowledgeBase.of(Bundle(copy)).reports) == {"site-1", "site-3"}
    succeed("index", site, "--remove", "--model", copy, "--output", copy)
    assert Bundle(copy).stored.files == Bundle(tiny_bundle).stored.files
    assert "none of these studies" in run("index", site, "--remove", "--model", copy, "--output", copy).stderr


def test_a_sites_usual_sentences_reach_the_free_style(tiny_bundle, tmp_path):
    table = write_table(tmp_path, 6, normal="The pleural spaces are clear.")
    succeed("index", table, "--model", tiny_bundle, "--output", tmp_path / "bundle", "--force", "--with-text")
    before, after = (
        Reporter(bundle, style="free").generate(tmp_path / "0.png", force=True).text
        for bundle in (tiny_bundle, tmp_path / "bundle")
    )
    assert ["The pleural spaces are clear." in text for text in (before, after)] == [False, True]
    assert ("No pleural effusion" in before, "No pleural effusion" in after) == (True, False)


def test_a_study_from_training_can_be_given_its_text(tiny_data, tiny_bundle, tmp_path):
    study = load_data(tiny_data).split("train")[0]
    indexing.add_studies(tiny_bundle, [study], tmp_path / "bundle", with_text=True)
    assert KnowledgeBase.of(Bundle(tmp_path / "bundle")).reports == {study.id: study.findings_text}


def test_an_interrupted_index_leaves_the_old_bundle_whole(site, tiny_bundle, tmp_path, monkeypatch):
    def stop(*arguments):
        raise KeyboardInterrupt

    copy = shutil.copytree(tiny_bundle, tmp_path / "bundle")
    monkeypatch.setattr(indexing.Additions, "save", stop)
    with pytest.raises(KeyboardInterrupt):
        indexing.add_studies(copy, load_data(site).studies, copy, force=True)
    assert Reporter(copy).bundle_hash == Reporter(tiny_bundle).bundle_hash
    assert list(tmp_path.iterdir()) == [copy]


def test_fine_tuning_a_small_set_keeps_the_gate_and_takes_an_edited_graph(
    tiny_checkpoint, tiny_bundle, tmp_path
):
    succeed("graph", "--model", tiny_bundle, "--output", tmp_path / "graph.csv")
    printed = succeed("graph", "--model", tiny_bundle).stdout
    assert printed == (tmp_path / "graph.csv").read_text()
    header, *rows = csv.reader(io.StringIO(printed))
    assert ["effusion", "located_at", "pleural", "24"] in rows
    with (tmp_path / "graph.csv").open("w", newline="") as file:
        csv.writer(file, delimiter=";").writerows(
            [header, rows[0], ["Scarring", "suggestive of", "old disease", ""]]
        )
    options = [
        "--from",
        tiny_checkpoint,
        "--epochs",
        1,
        "--graph",
        tmp_path / "graph.csv",
        "--licence",
        "ours",
    ]
    table = write_table(tmp_path, 24)
    succeed("train", table, "--output", tmp_path / "tuned", *options)

    first, tuned = load_checkpoint(tiny_checkpoint), load_checkpoint(tmp_path / "tuned")
    was, now = first.record.description, tuned.record.description
    assert now.vocabulary[: len(was.vocabulary)] == was.vocabulary
    assert "vasculature" in set(now.vocabulary) - set(was.vocabulary)
    assert now.licence == f"{was.licence}; and ours"
    assert now.findings != was.findings
    assert set(tuned.knowledge.graph.counts()) == {
        tuple(rows[0][:3]),
        ("scarring", "suggestive_of", "old disease"),
    }
    assert all(name.startswith("site-") for name in tuned.knowledge.index.study_ids)
    before, after = (
        checkpoint.model.vision(torch.linspace(-1, 1, 4096).view(1, 1, 64, 64))
        for checkpoint in (first, tuned)
    )
    assert torch.equal(before.embedding, after.embedding)
    assert torch.equal(first.model.prototypes, tuned.model.prototypes)
    assert not torch.equal(before.logits, after.logits)
    old_words = tuned.model.decoder.tokens.weight[: len(was.vocabulary)]
    torch.testing.assert_close(old_words, first.model.decoder.tokens.weight, atol=0.05, rtol=0)

    scored = succeed("evaluate", table, "--model", tiny_bundle, "--format", "json", "--no-meteor")
    assert json.loads(scored.stdout)["studies"] == len(load_data(table).split("test"))


def test_fine_tuning_a_large_set_refits_the_gate(tiny_checkpoint, tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "LEAST_ALONE", 10)
    config = tiny.quick(starting.settings_of(tiny_checkpoint))
    data = load_data(write_table(tmp_path, 24, effusion="?"))
    pipeline.train(data, tmp_path / "tuned", config, start_from=tiny_checkpoint)
    tuned = load_checkpoint(tmp_path / "tuned")
    assert set(tuned.knowledge.graph.counts()) > set(
        load_checkpoint(tiny_checkpoint).knowledge.graph.counts()
    )
    was, now = (
        {label.name: label.one_view for label in checkpoint.record.description.findings.labels}
        for checkpoint in (load_checkpoint(tiny_checkpoint), tuned)
    )
    assert (now["effusion"] == was["effusion"], now["cardiomegaly"] == was["cardiomegaly"]) == (True, False)
    prototypes = tuned.model.prototypes
    assert (bool(prototypes[0].any()), bool(prototypes[1].any())) == (True, False)  # the site has no laterals


def test_a_site_adds_25_findings_without_reports_and_loses_none_of_the_parents(
    tiny_checkpoint, tmp_path, monkeypatch
):
    config = starting.settings_of(tiny_checkpoint)
    config = replace(
        config.with_epochs(1), decoder_training=replace(config.decoder_training, epochs=9, batch_size=16)
    )
    table = tiny.write_signs_table(tmp_path, 24)
    pipeline.train(load_data(table), tmp_path / "tuned", config, start_from=tiny_checkpoint)

    first, tuned = load_checkpoint(tiny_checkpoint), load_checkpoint(tmp_path / "tuned")
    was, now = (checkpoint.record.description.findings for checkpoint in (first, tuned))
    old = len(was.labels)
    assert (now.labels[1:old], now.schema.names[old:]) == (was.labels[1:], tuple(tiny.SIGNS))
    assert (was.labels[0].positives > 0, now.labels[0].positives) == (True, 0)  # `no_finding` means more now
    pixels = torch.linspace(-1, 1, 4096).view(1, 1, 64, 64)
    torch.testing.assert_close(
        tuned.model.vision(pixels).logits[..., :old], first.model.vision(pixels).logits
    )

    monkeypatch.setattr(speculation, "_MOST_DRAFTS", 20)
    export_bundle(tmp_path / "tuned", tmp_path / "bundle", with_encoder=False)
    reporter = Reporter(tmp_path / "bundle", style="free")
    for number, expected in enumerate([[], ["sign y"], ["sign x"], ["sign x", "sign y"]]):
        image = save_dicom(tmp_path / "film.dcm", read_image(tmp_path / f"{number}.png") / 255)
        report = reporter.generate(image, force=True)
        stated = {
            n for own in split_sentences(report.text) for n in sentence_claims(own, report.schema).asserted
        }
        assert sorted(name.replace("_", " ") for name in stated if name in tiny.SIGNS) == expected
        assert [
            f.name.replace("_", " ")
            for f in report.findings[old:]
            if f.name in report.assessment.over_threshold
        ] == expected
    for document in (to_text(report), to_html(report, image), to_fhir(report, image), to_sr(report, image)):
        assert str(document).lower().count("sign y") >= 2  # in the draft, and as a finding


def test_the_assessed_findings_that_fine_tuning_loses_are_named(caplog):
    start = starting.Start(load_checkpoint(DEFAULT_CHECKPOINT), keeps_gate=True)
    head = start.checkpoint.record.description.findings
    start.name_lost_findings(head)
    assert not caplog.text
    labels = tuple(replace(label, assessed=False) if label.main else label for label in head.labels)
    start.name_lost_findings(replace(head, labels=labels))
    assert caplog.text.endswith(": cardiomegaly, opacity, edema, atelectasis, effusion\n")


def test_a_small_set_starts_from_the_packaged_model_if_it_has_that_form(site):
    data = load_data(site)
    assert starting.default_start(data, PRESETS["compact"]) == DEFAULT_CHECKPOINT
    assert starting.default_start(data, PRESETS["paper"]) is None
    assert starting.default_start(replace(data, studies=data.studies * 400), PRESETS["compact"]) is None


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("a,causes,b,1", "relation must be one of"),
        ("=1+1,modify,b,1", "must start with"),
        ("a,modify,b,x", "whole number"),
    ],
)
def test_a_bad_graph_table_names_its_row(tiny_data, tiny_config, tmp_path, monkeypatch, row, message):
    monkeypatch.setitem(PRESETS, "compact", tiny_config)
    (tmp_path / "graph.csv").write_text(f"source,relation,target,reports\n{row}\n")
    result = run("train", tiny_data, "--output", tmp_path / "checkpoint", "--graph", tmp_path / "graph.csv")
    assert (result.exit_code, "in row 2" in result.stderr, message in result.stderr) == (1, True, True)
