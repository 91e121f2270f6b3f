import csv
import shutil

import pytest

from kgrrg.trainer.data.iu import load_iu
from kgrrg.trainer.errors import DataError
from kgrrg.trainer.targets.mesh import mesh_labels


@pytest.fixture
def data(tiny_data, tmp_path):
    return shutil.copytree(tiny_data, tmp_path / "iu")


@pytest.mark.parametrize(
    ("codes", "expected"),
    [
        ("normal", set()),
        ("Cardiac Shadow/right/enlarged;Pulmonary Congestion", {"cardiomegaly", "edema"}),
        ("Cardiac Shadow/obscured;Pericardial Effusion", set()),
        ("Pneumonia/lingula", {"pneumonia", "opacity"}),
    ],
)
def test_labels_from_mesh(codes, expected):
    assert mesh_labels(codes) == expected


@pytest.mark.parametrize("delimiter", ",;\t")
def test_tables_as_a_spreadsheet_saves_them_read_the_same(data, delimiter):
    clean = load_iu(data)
    for table in data.glob("*.csv"):
        header, *rows = csv.reader(table.read_text().splitlines())
        with table.open("w", encoding="utf-8-sig", newline="") as file:
            csv.writer(file, delimiter=delimiter).writerows([map(str.upper, header), ["", ""], *rows])
    assert load_iu(data) == clean


@pytest.mark.parametrize(
    ("table", "change", "message"),
    [
        ("split.csv", lambda text: text.replace("uid", "id"), "first row must name the columns"),
        ("split.csv", lambda text: text + "0,test\n", "uid 0 has more than one row"),
        ("split.csv", lambda text: text + "999,test\n", "uid 999 has no row"),
        ("split.csv", lambda text: text.replace("val", "dev"), "has split 'dev'"),
        ("indiana_reports.csv", lambda text: text + "999,a,b,c,d\n", "has 5 cells"),
        ("indiana_projections.csv", lambda text: text.replace(".png", ".jpg"), "images are missing"),
    ],
)
def test_a_bad_table_is_named_with_its_fault(data, table, change, message):
    (data / table).write_text(change((data / table).read_text()))
    with pytest.raises(DataError, match=f"{table}.*{message}"):
        load_iu(data)
