"""A site's own findings, from its columns and its `findings.toml`."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kgrrg.trainer.data.formats import load_data
from kgrrg.trainer.data.site_findings import site_schema
from kgrrg.trainer.errors import DataError
from kgrrg.trainer.targets.label_columns import finding_name
from kgrrg.trainer.targets.statements import finding_statements
from kgrrg_sdk.schema import NO_FINDING, STANDARD, Concept
from kgrrg_sdk.text.labeller import asserted_findings
from kgrrg_sdk.text.sentences import to_prose
from kgrrg_sdk.text.vocabulary import END, SPECIAL_TOKENS, STOP
from kgrrg_sdk.writing.decoding.rules import FreeRules, Prose
from site_tables import write_site_table

AWKWARD = [
    *(
        "rib fracture",
        "no_air",
        "air",
        "line_1",
        "line 10",
        "line",
        "lines",
        "1",
        "T1.5",
        "Ödem",
        "气胸",
        "ßeta",
    ),
    *(
        "Mass",
        "masses",
        "Nodule",
        "Pleural_Thickening",
        "Infiltration",
        "tube",
        "chest tube",
        "hyperexpanded",
    ),
    *(
        "heart",
        "normal",
        "lungs clear",
        "ribs intact",
        "differential x",
        "resolved",
        "not seen",
        "is present",
        "noted",
    ),
]


def assert_can_be_drafted(schema, findings):
    present = schema.with_parents(findings)
    sentences = finding_statements(present, schema=schema)
    vocabulary = [*SPECIAL_TOKENS, *{word for sentence in sentences for word in sentence}]
    rules, draft = FreeRules(vocabulary, present=present, schema=schema), Prose()
    for token in [*(t for s in sentences for t in (*map(vocabulary.index, s), STOP)), END]:
        assert (draft := rules.extend(draft, token)), sentences
    assert asserted_findings(to_prose(sentences), schema) == present


@pytest.mark.parametrize("names", [AWKWARD, AWKWARD[::-1]])
def test_awkward_names_keep_the_decoders_rules(tmp_path, names):
    schema = site_schema(tmp_path / "table.csv", map(finding_name, names))
    assert len(schema) == len(STANDARD) + len(names)
    findings = set(schema.names) - {NO_FINDING}
    for chosen in (findings, *({name} for name in findings)):
        assert_can_be_drafted(schema, chosen)
    assert not asserted_findings("The heart is normal in size. The lungs are clear.", schema)


WORDS = st.sampled_from(
    ["no", "mass", "lung", "left", "2", "é", "tube", "clear", "heart", "normal", "of", "evidence"]
)


@settings(max_examples=25)
@given(st.lists(st.lists(WORDS, min_size=1, max_size=3).map("_".join), min_size=1, max_size=4))
def test_any_names_keep_the_decoders_rules(tmp_path_factory, names):
    schema = site_schema(tmp_path_factory.getbasetemp() / "table.csv", names)
    for name in schema.names[1:]:
        assert_can_be_drafted(schema, {name})


def test_columns_are_appended_in_order_and_overrule_the_report(tmp_path):
    cells = {
        "Finding: Rib  Fracture": "0",
        "finding:HERNIA": "1",
        "finding:Pleural Effusion": "1",
        "finding:x": "?",
    }
    data = load_data(write_site_table(tmp_path / "t.csv", [{"report": "A rib fracture.", **cells}]))
    assert data.schema.names == (*STANDARD.names, "rib_fracture", "hernia", "x")
    assert (data.schema["hernia"].statement, data.schema["effusion"]) == (
        "hernia noted",
        STANDARD["effusion"],
    )
    assert (data.studies[0].labels, data.studies[0].unknown) == ({"fracture", "hernia", "effusion"}, {"x"})


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (["finding:"], "needs a letter or a digit"),
        (["finding:?!"], "needs a letter or a digit"),
        (["finding:No finding"], "cannot be one"),
        (["finding:" + "x" * 65], "at most 64 characters"),
        (["finding:a-b", "finding:a b"], "both of the finding a_b"),
        (["finding:a", "Finding:A"], "more than one column is named finding:a"),
        (["finding:effusion", "pleural effusion"], "both of the finding effusion"),
        ([f"finding:f{n}" for n in range(300)], "at most 256 findings"),
        (["age"], "needs a report column, or label columns"),
    ],
)
def test_a_bad_column_is_named(tmp_path, columns, message):
    with pytest.raises(DataError, match=f"t.csv.*{message}"):
        load_data(write_site_table(tmp_path / "t.csv", [dict.fromkeys(columns, "1")]))


DEFINITIONS = """\ufeff
["Rib fracture"]
parents = ["Fracture"]
statement = "A rib is broken."
patterns = ['${ribs} (?:is |are )?broken']
codes = [{ value = "33737001", scheme = "SCT", meaning = "Fracture of rib" }]

[mass]

[effusion]
phrases = ["hydrothorax"]

[terms]
ribs = 'ribs?'
"""


def test_a_file_defines_findings_and_adds_to_standard_ones(tmp_path):
    (tmp_path / "findings.toml").write_text(DEFINITIONS, "utf-8")
    rows = [
        {"report": report, "edema": "0"} for report in ("Two ribs are broken. A hydrothorax.", "A mass.", "")
    ]
    data = load_data(write_site_table(tmp_path / "t.csv", rows))
    assert [study.labels for study in data.studies] == [
        {"rib_fracture", "fracture", "effusion"},
        {"mass", "lung_lesion"},
        set(),
    ]
    assert {"mass", "rib_fracture"} <= data.studies[2].unknown
    assert data.schema["rib_fracture"].codes == (Concept("33737001", "SCT", "Fracture of rib"),)
    assert data.schema["effusion"].patterns == STANDARD["effusion"].patterns
    assert_can_be_drafted(data.schema, {"rib_fracture", "mass", "effusion"})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[a", "not TOML"),
        ("words = 'a'", "must be under a finding's"),
        ("[a]\nphrase = ['b']", r"in \[a\], the key phrase is unknown"),
        ("[a]\nphrases = 'b'", r"in \[a\], Expected `array`"),
        ("[a]\nphrases = ['?']", "need a letter or a digit"),
        ("[a]\npatterns = ['(b']", "is no regular expression"),
        ("[a]\nnormal_patterns = ['(?i)b']", "is no regular expression"),
        ("[a]\npatterns = ['${b}']", "the term b is not under"),
        ("[a]\nparents = ['b']", "the parent b of a is no finding"),
        ("[a]\nparents = ['b']\n[b]\nparents = ['a']", "among its own parents"),
        ("[a]\n[A]", "defined twice"),
        ("[a]\ncodes = [{ value = '1', scheme = 'SCT' }]", "missing required field `meaning`"),
        ("[a]\ncodes = [{ value = '', scheme = 'SCT', meaning = 'A' }]", "1 to 64 characters"),
        ("[hernia]\nstatement = 'the stomach is high'", "does not assert hernia"),
        ("[hernia]\nstatement = 'there is no hernia'", "does not assert hernia"),
        ("[hernia]\nstatement = 'A hernia. It is big.'", "one sentence"),
        ("[hernia]\nstatement = 'a hernia and an effusion'", "would assert effusion too"),
        ("[hernia]\nstatement = 'a hernia without effusion'", "would deny effusion"),
        ("[lump]\nphrases = ['mass']", "statement of lung_lesion, would assert lump too"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, text, message):
    (tmp_path / "findings.toml").write_text(text)
    with pytest.raises(DataError, match=f"findings.toml: .*{message}"):
        site_schema(tmp_path / "t.csv", [])


def test_the_cells_tell_a_finding_from_a_column_of_masks_or_boxes(tmp_path):
    columns = ("finding:oxygen mask", "finding:pacemaker box", "finding:mass box")
    rows = [
        dict(zip(columns, cells, strict=True)) for cells in (("1", "no", ""), ("0", "?", "0.1 0.1 0.5 0.5"))
    ]
    data = load_data(write_site_table(tmp_path / "t.csv", rows))
    assert data.schema.names[len(STANDARD) :] == ("oxygen_mask", "pacemaker_box", "mass")
    assert [study.labels for study in data.studies] == [{"oxygen_mask"}, {"mass"}]
