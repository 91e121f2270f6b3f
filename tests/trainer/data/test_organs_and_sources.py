import re

import numpy as np
import pytest
from PIL import Image

from kgrrg.trainer.data.annotations import CHILD
from kgrrg.trainer.data.formats import load_all, load_data
from kgrrg.trainer.errors import DataError
from phantoms import frontal, save_png


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "archive").mkdir()
    for number in range(6):
        save_png(tmp_path / "archive" / f"{number}.png", frontal(np.random.default_rng(number)))
    return tmp_path / "archive"


def table(folder, *rows):
    lines = [f"{number}.png;PA;{row}" for number, row in enumerate(rows)]
    (folder / "films.csv").write_text("\n".join(["image;view;mask;ctr", *lines]))
    return folder / "films.csv"


def test_masks_and_ratios_as_people_save_them(folder, caplog):
    organs = np.arange(64, dtype=np.uint8).reshape(8, 8) % 4
    Image.fromarray(organs.astype(np.uint16)).save(folder / "deep.tif")
    Image.fromarray(organs * 85).save(folder / "stretched.png")
    coloured = Image.fromarray(organs)
    coloured.putpalette([0, 0, 0, 255, 0, 0, 0, 255, 0, 0, 0, 255])
    coloured.save(folder / "palette.png")
    data = load_data(
        table(folder, "deep.tif;0,47", "palette.png;", ";47%", "stretched.png;", ";47", "lost.png;")
    )

    assert [(s.organs.mask and s.organs.mask.name, s.organs.cardiothoracic_ratio) for s in data.studies] == [
        ("deep.tif", 0.47),
        ("palette.png", None),
        (None, 0.47),
    ]
    assert data.labelled().studies == ()
    for cause in ("row 5: .*1 for the patient's left lung", "row 6: ctr is '47'", "row 7: .*lost.png"):
        assert re.search(cause, caplog.text)


def test_a_folder_of_children_has_no_labels_and_takes_its_credit(folder, tiny_data, tmp_path):
    (tmp_path / "sources.toml").write_text('[archive]\ncredit = "A clinic"\nterms = "ask"', "utf-8-sig")
    data = load_all(tiny_data, children=[folder], sources=tmp_path / "sources.toml")
    assert [CHILD in study.groups for study in data.studies if not study.is_labelled(data.schema)] == [
        True
    ] * 6
    assert [(source.name, source.credit, source.terms) for source in data.sources[1:]] == [
        ("archive", "A clinic", "ask")
    ]
    assert data.licence == f"{data.sources[0].terms}; and ask"


@pytest.mark.parametrize("text", ["[archive]\ncredit = 'only'", "credit: x", None])
def test_a_bad_file_of_sources_is_named(tiny_data, tmp_path, text):
    if text:
        (tmp_path / "sources.toml").write_text(text)
    with pytest.raises(DataError, match=r"sources\.toml"):
        load_all(tiny_data, sources=tmp_path / "sources.toml")


def test_a_folder_without_pictures_is_refused(tiny_data, tmp_path):
    with pytest.raises(DataError, match="no folder with images"):
        load_all(tiny_data, non_chests=[tmp_path])
