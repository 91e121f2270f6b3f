"""Files that are in no study: those that a DICOMDIR promises, unreadable views, and thumbnails."""

from pathlib import Path

import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom import uid
from pydicom.fileset import FileSet

from dicom_files import dicom_bytes, make_dataset, save_dicom, twelve_bit
from kgrrg_sdk import StudyFiles, UnusableFile, find_studies

RECORD = {
    "StudyDate": "20200101",
    "StudyTime": "1200",
    "StudyID": "1",
    "SeriesNumber": 1,
    "InstanceNumber": 1,
}


def unusable(*paths, **options):
    found = find_studies(paths, **options)
    return {Path(item.path).name: item.status for item in found if isinstance(item, UnusableFile)}


def unreadable(*paths):
    return {item.study_uid: item.unreadable for item in find_studies(paths) if isinstance(item, StudyFiles)}


@pytest.fixture
def disc(tmp_path, chest):
    """Study 1.1 has two images and a presentation state, and study 1.2 one image. Gives 1.1's files."""
    files = FileSet()
    for study in ("1.1", "1.1", "1.2"):
        files.add(
            make_dataset(twelve_bit(chest), StudyInstanceUID=study, SeriesInstanceUID=f"{study}.1", **RECORD)
        )
    state = {"PresentationCreationDate": "20200101", "PresentationCreationTime": "1200", "ContentLabel": "A"}
    state |= {"SOPClassUID": uid.GrayscaleSoftcopyPresentationStateStorage, "Rows": None, "Modality": "PR"}
    files.add(make_dataset(twelve_bit(chest), StudyInstanceUID="1.1", **state, **RECORD))
    files.write(tmp_path)
    return [Path(each.path) for each in files.find(StudyInstanceUID="1.1")]


@pytest.mark.parametrize("given", ["", "DICOMDIR"])
@pytest.mark.parametrize("damage", ["empty", "text", "no image", "cut", "missing"])
def test_a_listed_image_that_is_none_is_refused_and_its_study_knows(disc, tmp_path, given, damage):
    _, lateral, state = disc
    contents = {
        "empty": b"",
        "text": b"hello",
        "no image": state.read_bytes(),
        "cut": lateral.read_bytes()[:400],
    }
    lateral.unlink()
    if damage in contents:
        lateral.write_bytes(contents[damage])
    found = unusable(tmp_path / given)
    assert (found[lateral.name], found[state.name]) == ("refused", "skipped")
    assert unreadable(tmp_path / given) == {"1.1": (str(lateral),), "1.2": ()}


def test_a_listed_report_that_is_empty_is_refused_but_is_no_view(disc, tmp_path):
    disc[2].write_bytes(b"")
    assert unusable(tmp_path / "DICOMDIR") == {disc[2].name: "refused"}
    assert unreadable(tmp_path) == {"1.1": (), "1.2": ()}


def test_records_are_placed_by_their_offsets_and_not_their_order(disc, tmp_path):
    directory = pydicom.dcmread(tmp_path / "DICOMDIR")
    first, second = (
        each for each in directory.DirectoryRecordSequence if each.DirectoryRecordType == "STUDY"
    )
    for keyword in ("StudyInstanceUID", "OffsetOfReferencedLowerLevelDirectoryEntity"):
        first[keyword], second[keyword] = second[keyword], first[keyword]
    directory.save_as(tmp_path / "DICOMDIR")
    disc[1].unlink()
    assert unreadable(tmp_path) == {"1.1": (str(disc[1]),), "1.2": ()}


@pytest.mark.parametrize(
    "syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian, uid.ExplicitVRBigEndian]
)
def test_a_cut_header_goes_to_the_study_that_it_names(tmp_path, chest, syntax):
    for study in ("1.1", "1.2"):
        save_dicom(tmp_path / study, chest, StudyInstanceUID=study)
    whole = dicom_bytes(twelve_bit(chest), syntax, StudyInstanceUID="1.2", SeriesInstanceUID="1.7777")
    (cut := tmp_path / "cut").write_bytes(whole[: whole.index(b"1.7777") + 2])
    assert unreadable(tmp_path) == {"1.1": (), "1.2": (str(cut),)}
    (tmp_path / "1.2").unlink()
    assert unreadable(tmp_path) == {"1.1": ()}


@pytest.mark.parametrize(
    ("view", "other", "length", "is_view"),
    [
        ("pa.dcm", "lateral.dcm", 0, True),
        ("pa.dcm", "lateral.dcm", 20, True),
        ("pa.dcm", "lateral", 400, True),
        ("SE1/IM1", "SE2/IM12", 0, True),
        ("IM1", "LOCKFILE", 0, False),
        ("pa.dcm", "._pa.dcm", 20, False),
        ("pa.dcm", "notes.txt", 0, False),
    ],
)
def test_a_file_that_names_no_study_goes_to_the_only_one_nearby(
    tmp_path, chest, view, other, length, is_view
):
    path = save_dicom(tmp_path / other, chest)
    path.write_bytes(path.read_bytes()[:length])
    save_dicom(tmp_path / view, chest)
    assert unreadable(tmp_path) == {"1.2.3": (str(path),) * is_view}
    save_dicom(tmp_path / f"{view}2", chest, StudyInstanceUID="1.9")
    assert unreadable(tmp_path) == {"1.2.3": (), "1.9": ()}


def test_a_named_view_that_is_missing_goes_to_its_study(tmp_path, chest):
    frontal, lateral = save_dicom(tmp_path / "pa.dcm", chest), tmp_path / "lateral.dcm"
    assert unreadable(frontal, lateral) == {"1.2.3": (str(lateral),)}


def save_small(path, image, side=128):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.uint8(255 * image**0.8)).resize((side, side)).save(path)
    return path


@pytest.mark.parametrize(
    ("name", "side"),
    [("scan.jpg", 200), ("0001.png", 96), ("Thumb.jpg", 256), ("thumbnails/1.jpg", 128), ("a.png", 32)],
)
@pytest.mark.parametrize("view", ["scan.dcm", "series/scan.dcm"])
def test_a_thumbnail_beside_a_study_is_skipped_unless_it_is_named(tmp_path, chest, view, name, side):
    scan, small = save_dicom(tmp_path / view, chest), save_small(tmp_path / name, chest, side)
    assert unusable(tmp_path) == unusable(tmp_path, same_study=True) == {small.name: "skipped"}
    assert unreadable(tmp_path) == {"1.2.3": ()}
    assert unusable(scan, small) == unusable(tmp_path, small) == {}


def test_a_small_film_of_its_own_is_no_thumbnail(tmp_path, chest):
    save_dicom(tmp_path / "a" / "scan.dcm", chest)
    save_small(tmp_path / "a" / "scan.png", chest[30:, ::-1])
    save_small(tmp_path / "a" / "preview.png", chest, 384)
    save_small(tmp_path / "b" / "thumb.png", chest)
    assert unusable(tmp_path) == {}
    save_small(tmp_path / "b" / "film.png", chest, 384)
    assert unusable(tmp_path) == {"thumb.png": "skipped"}


@pytest.mark.parametrize("undefined_length", [False, True])
def test_a_dicomdir_that_is_cut_anywhere_is_refused(disc, tmp_path, undefined_length):
    directory = pydicom.dcmread(path := tmp_path / "DICOMDIR")
    directory["DirectoryRecordSequence"].is_undefined_length = undefined_length
    directory.save_as(path)
    whole = path.read_bytes()
    assert "refused" not in unusable(path).values()
    for length in range(0, len(whole) - 4, 7):
        path.write_bytes(whole[:length])
        assert unusable(path) == {"DICOMDIR": "refused"}, length


def test_a_name_alone_makes_no_thumbnail_and_a_namesakes_picture_does(tmp_path, chest):
    save_small(tmp_path / "a.png", chest, 384)
    for name in ("thumboo_j.png", "preview_case7.png", "a_2.png"):
        save_small(tmp_path / name, chest[30:, ::-1])
    save_small(tmp_path / "a_small.jpg", chest)
    save_small(tmp_path / "tn_a.jpg", np.pad(chest, ((0, 0), (70, 70))))
    assert unusable(tmp_path) == {"a_small.jpg": "skipped", "tn_a.jpg": "skipped"}
