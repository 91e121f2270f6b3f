"""A template replaces every sentence, in any language."""

import re
from pathlib import Path

import pytest

from calls import seeing
from kgrrg_sdk import Reporter, Section, SettingsError, Template, formats
from kgrrg_sdk.template import ENGLISH, PLACEHOLDER
from vendor import film

GERMAN = Path(__file__).parents[3] / "docs" / "examples" / "german.toml"
EFFUSION = {"name": "effusion", "call": "present", "side": "left", "zone": "lower", "severity": "small"}


def absent(*names):
    return [{"name": name, "call": "absent"} for name in names]


def test_a_draft_and_its_corrections_are_in_the_templates_language_also_after_saving():
    findings = [EFFUSION, *absent("pneumothorax", "cardiomegaly")]
    report = Reporter("none", template=GERMAN).generate(film(), findings=findings)
    assert report.text == (
        "Kleiner Pleuraerguss links. Nicht nachweisbar: Pneumothorax. Das Herz ist normal groß."
    )
    assert (report.impression, report.technique) == (
        "Kleiner Pleuraerguss links.",
        "Aufnahme: PA.",
    )
    assert b"Deutsch" in formats.to_sr(report, film())
    saved = formats.from_json(formats.to_json(report))
    assert saved.edited(findings=absent("effusion")).text.startswith("Kein Pneumothorax, kein Pleuraerguss.")
    assert saved.edited(f"{saved.text} Z. n. Sternotomie.").findings[1:] == report.findings[1:]


def test_a_normal_sentence_waits_for_all_that_it_denies():
    report = Reporter("none", template=GERMAN).generate(film(), findings=absent("pneumothorax"))
    assert report.text == "Nicht nachweisbar: Pneumothorax."


def test_no_word_of_a_draft_comes_from_the_code_or_the_decoder(reporter, chest):
    def masked(text):
        return "§" + "".join(f" {{{name}}}" for name in PLACEHOLDER.findall(text))

    phrases = {key: masked(text) for key, text in ENGLISH.items() if isinstance(text, str)}
    phrases |= {name: {"noun": "§"} for name in reporter.schema.names}
    site = Reporter(device="cpu", template=Template(phrases=phrases))
    for present in ((), ("opacity", "consolidation", "pneumothorax", "cardiomegaly")):
        with seeing(*present, unsure=["effusion"]):
            report = site.generate(chest)
        said = (
            report.text,
            report.impression,
            formats.notices.to_check(report),
            formats.notices.headline(report),
        )
        assert (all(said), re.findall("[A-Za-z]+", " ".join(said))) == (True, [])


@pytest.mark.parametrize(
    "normal", ["Kein Pneumothorax und kein Erguss.", "No\u00a0effusion or pneumothorax."]
)
def test_a_normal_sentence_may_be_german_or_have_a_no_break_space(normal, chest):
    with seeing():
        assert (
            normal
            in Reporter(device="cpu", template=Template({"pleura": Section(normal=normal)}))
            .generate(chest)
            .text
        )


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ('[heart]\nheading\u00a0= "Cor"', "U\\+00A0 no-break space"),
        ("[heart]\nheading = \u201cCor\u201d", "U\\+201C left double quotation mark"),
        ('[heart]\nheading = "Cor\\nx"', "one line, and has the character U\\+000A"),
        ('[phrases]\npresnt = "x"', "presnt is no phrase"),
        ('[phrases]\npresent = "{nown}{with}"', "has {nown}"),
        ('[phrases]\npresent = "Befund{with}."', "needs {noun}"),
        ('[phrases]\nnotice = ""', "must not be empty"),
        ("[phrases]\nleft = 1", r"in \[phrases\]"),
    ],
)
def test_a_faulty_template_is_refused_with_its_cause(tmp_path, content, words):
    (tmp_path / "site.toml").write_text(content, "utf-8")
    with pytest.raises(SettingsError, match=words):
        Reporter("none", template=tmp_path / "site.toml")


def test_the_german_example_names_every_finding_of_the_packaged_model(reporter):
    assert set(reporter.schema.names) - Template.load(GERMAN).phrases.keys() == {"no_finding"}
