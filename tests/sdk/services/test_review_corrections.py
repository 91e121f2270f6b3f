"""Correcting a draft on the review page, in a real browser. A classifier gives known findings."""

import json
import subprocess

import httpx
import pytest
from playwright.sync_api import expect
from test_review_page import give, save

from dicom_files import save_dicom
from machine import program
from peers import service

STATED = "Right pneumothorax."
CLASSIFIER = """
def classify(views):
    box = {"box": [0.1, 0.1, 0.4, 0.4]}
    return [
        {"name": "pneumothorax", "call": "present", "side": "right", "probability": 0.8, "regions": [box]},
        {"name": "effusion", "call": "absent"},
        {"name": "cardiomegaly", "call": "absent"},
    ]
"""
TEMPLATE = '[impression]\nheading = "Conclusion"\n[pleura]\nheading = "Pleurae"\n[heart]\nheading = "Cor"'


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    (template := tmp_path_factory.mktemp("review") / "site.toml").write_text(TEMPLATE)
    options = "--port", 0, "--model", "none", "--classifier", "__main__:classify", "--template", template
    with service(template.with_name("log"), "serve", *options, before=CLASSIFIER) as (_, port):
        yield f"http://127.0.0.1:{port}"


@pytest.fixture
def film(chest, tmp_path):
    def save_film(name, **tags):
        return save_dicom(
            tmp_path / f"{name}.dcm", chest[len(name) :], **{"SOPInstanceUID": f"1.2.{len(name)}"} | tags
        )

    return save_film


@pytest.fixture
def desk(page, url, film):
    """With a critical study of the patient "one" on it."""
    faults = []
    page.on("pageerror", lambda error: faults.append(error))
    page.context.grant_permissions(["clipboard-read"])
    page.goto(url)
    expect(page.locator("#choose")).to_be_focused()
    give(page, film("pa", PatientID="one", ViewPosition="PA"))
    yield page
    assert faults == []


def retype(desk, sentence):
    field = desk.locator("#findings")
    field.fill(field.input_value().replace(STATED, sentence))


def printed(desk, tmp_path):
    desk.pdf(path=tmp_path / "print.pdf", format="A4")
    return " ".join(
        subprocess.check_output([program("pdftotext"), tmp_path / "print.pdf", "-"], text=True).split()
    )


def test_one_action_changes_a_finding_and_the_screen_shows_what_is_saved(desk, url):
    expect(desk.get_by_role("alert")).to_contain_text("CRITICAL")
    assert (desk.locator("#marks rect").count(), desk.title().startswith("CRITICAL")) == (1, True)
    desk.get_by_label("Dismiss pneumothorax").click()
    expect(desk.get_by_role("alert")).to_have_text("Priority: routine")
    assert desk.locator("#marks rect").count() == 0
    desk.get_by_label("Confirm effusion").click()
    desk.get_by_label("The side of effusion").select_option("left")
    expect(desk.locator("#impression")).to_have_value("Left pleural effusion.")
    line = json.loads(save(desk, "JSON").path().read_text())
    assert (line["impression"], line["priority"]) == ("Left pleural effusion.", "abnormal")
    counted = httpx.get(f"{url}/metrics").text
    assert all(
        f'direction="{way}",finding="{name}"' in counted
        for way, name in (("removed", "pneumothorax"), ("added", "effusion"))
    )
    expect(desk.get_by_role("status")).to_contain_text("Saved")
    desk.locator("#findings").press_sequentially("x")
    expect(desk.get_by_role("status")).to_be_empty()


def test_a_templates_headings_are_shown_and_survive_an_edit(desk):
    assert desk.locator("#fields b").all_text_contents()[2:] == ["Conclusion", "Findings"]
    retype(desk, "L PTX.")
    line = json.loads(save(desk, "JSON").path().read_text())
    assert line["report"] == "Pleurae: L PTX. No pleural effusion.\nCor: The heart is normal in size."
    assert [finding["name"] for finding in line["findings"] if finding["edited"]] == ["pneumothorax"]


def test_neither_print_nor_copy_gives_the_impression_from_before_an_edit(desk, tmp_path):
    retype(desk, "Left pneumothorax.")
    assert "Right pneumothorax" not in printed(desk, tmp_path)
    desk.get_by_role("button", name="Copy").click()
    expect(desk.get_by_role("status")).to_have_text("Copied.")
    for taken in (desk.evaluate("navigator.clipboard.readText()"), printed(desk, tmp_path)):
        assert ("Right" in taken, taken.count("Left pneumothorax."), "critical" in taken.lower()) == (
            False,
            2,
            True,
        )


def test_an_impression_that_contradicts_the_findings_is_not_saved_without_a_word(desk):
    asked = []
    desk.on("dialog", lambda dialog: (asked.append(dialog.message), dialog.dismiss()))
    retype(desk, "Left pneumothorax.")
    desk.locator("#impression").fill("No pneumothorax.")
    with desk.expect_event("dialog"):
        desk.get_by_role("button", name="JSON").click()
    assert "Your words on pneumothorax disagree" in asked[0]
    expect(desk.get_by_role("alert")).to_contain_text("CRITICAL")


def test_a_copy_under_way_never_gives_the_next_patients_draft(desk, film):
    held = []
    desk.on("dialog", lambda dialog: dialog.accept())
    desk.route("**/v1/review", lambda route: held.append(route), times=1)
    retype(desk, "Left pneumothorax.")
    desk.get_by_role("button", name="Copy").click()
    desk.set_input_files("#files", film("next", PatientID="two", StudyInstanceUID="1.9"))
    expect(desk.get_by_role("status")).to_have_text("Drafting…")
    held[0].continue_()
    expect(desk.locator("#patient")).to_contain_text("two")
    assert "Left pneumothorax" in desk.evaluate("navigator.clipboard.readText()")


def test_a_correction_is_asked_about_after_a_failed_save_is_dismissed(desk, film):
    desk.on("dialog", lambda dialog: dialog.dismiss())
    desk.route("**/v1/review?format=sr", lambda route: route.abort())
    retype(desk, "Left pneumothorax.")
    desk.get_by_role("button", name="DICOM SR").click()
    desk.locator("#failed-saves").get_by_role("button", name="Dismiss").click()
    with desk.expect_event("dialog"):
        desk.set_input_files("#files", film("next", PatientID="two", StudyInstanceUID="1.9"))
    expect(desk.get_by_role("status")).to_contain_text("still the earlier study")
    assert ("one" in desk.inner_text("#patient"), "Left pneumothorax" in desk.input_value("#findings")) == (
        True,
        True,
    )


def test_a_lateral_joins_its_study_and_is_printed_but_another_patients_does_not(desk, film, tmp_path):
    retype(desk, "Left pneumothorax.")
    desk.set_input_files("#files", film("stranger", PatientID="two", ViewPosition="LL"))
    expect(desk.get_by_role("status")).to_contain_text("different patients")
    desk.set_input_files("#files", film("lateral", PatientID="one", ViewPosition="LL"))
    expect(desk.get_by_role("status")).to_contain_text("joined")
    assert (desk.locator("#views button").count(), desk.input_value("#impression")) == (
        2,
        "Left pneumothorax.",
    )
    printed(desk, tmp_path)
    pictures = subprocess.check_output([program("pdfimages"), "-list", tmp_path / "print.pdf"], text=True)
    rows = map(str.split, pictures.splitlines()[2:])
    assert sum(kind == "image" and int(width) > 500 for _, _, kind, width, *_ in rows) == 2


def test_on_a_tablet_no_word_breaks_and_the_film_can_be_pinched(desk):
    desk.set_viewport_size({"width": 1024, "height": 768})
    lines_of_each_word = """() => [...document.querySelectorAll(".call span, button")].flatMap(({ firstChild }) =>
        [...(firstChild?.data ?? "").matchAll(/\\S+/g)].map(({ index, 0: word }) => {
            const range = new Range();
            range.setStart(firstChild, index), range.setEnd(firstChild, index + word.length);
            return new Set([...range.getClientRects()].map(({ top }) => Math.round(top / 8))).size;
        }))"""
    assert max(desk.evaluate(lines_of_each_word)) == 1
    whole, screen = (
        float(desk.get_attribute("#film", "viewBox").split()[2]),
        desk.context.new_cdp_session(desk),
    )
    for kind, gap in (("touchStart", 40), ("touchMove", 60), ("touchMove", 120)):
        points = [{"x": 300 + side * gap, "y": 400, "id": side + 1} for side in (-1, 1)]
        screen.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    screen.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    assert float(desk.get_attribute("#film", "viewBox").split()[2]) == pytest.approx(whole / 3, rel=0.02)
