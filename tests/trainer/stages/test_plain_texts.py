from dataclasses import replace
from pathlib import Path

from kgrrg.trainer.config import Config
from kgrrg.trainer.data.study import Study
from kgrrg.trainer.stages.plain_texts import reported_texts
from kgrrg.trainer.targets.reported_places import reported_marks
from kgrrg_sdk import Finding
from kgrrg_sdk.schema import STANDARD
from kgrrg_sdk.writing.decoding.facts import fact_tokens

TEXT = "No pneumothorax. Degenerative changes of the spine. There is a small left pleural effusion."
STUDY = Study("1", "1", "train", (Path("a"),), (), TEXT, "", frozenset({"effusion"}), frozenset())


def test_a_report_teaches_its_sentences_on_findings_with_the_facts_that_they_state():
    rare = replace(STUDY, findings_text=f"{TEXT} Right basilar atelectasis.")
    *_, text = reported_texts([STUDY, STUDY, rare], STANDARD, Config())
    assert list(map(" ".join, text.sentences)) == [
        "there is a small left pleural effusion",
        "no pneumothorax",
    ]
    said = Finding("effusion", "present", side="left", severity="small"), Finding("pneumothorax", "absent")
    assert text.facts.tolist() == fact_tokens(said, STANDARD).tolist()
    assert text.facts.tolist() != fact_tokens((replace(said[0], side="right"), said[1]), STANDARD).tolist()


def test_a_reports_side_is_a_mark_on_that_side_of_the_patient():
    ((mark,),) = reported_marks([STUDY], STANDARD)[Path("a")].values()
    assert (mark.finding, mark.box[0] > 0.5) == ("effusion", True)
    both = replace(STUDY, findings_text="Left effusion. Right effusion.")
    assert reported_marks([both, replace(STUDY, labels=frozenset())], STANDARD) == {}
