"""MIMIC-CXR-JPG, with the text reports of MIMIC-CXR unpacked into the same `files` folder."""

from pathlib import Path

from kgrrg.trainer.data.entries import Entry, Unusable, assemble
from kgrrg.trainer.data.screening import screen
from kgrrg.trainer.data.site_table import VIEWS
from kgrrg.trainer.data.study import DataSet
from kgrrg.trainer.data.tables import read_table
from kgrrg.trainer.errors import DataError
from kgrrg.trainer.targets.label_columns import LABEL_COLUMNS, marks_of
from kgrrg_sdk.text.sections import cut_sections

MIMIC = (
    "mimic",
    "MIMIC-CXR-JPG (Johnson et al. 2019, PhysioNet)",
    "research only (trained on data under the PhysioNet Credentialed Health Data License)",
)


def find_table(folder: Path, name: str) -> Path | None:
    """Such as `mimic-cxr-2.0.0-split.csv`, gzipped or not."""
    return min(folder.glob(f"mimic-cxr-*-{name}.csv*"), default=None)


def load_mimic(folder: Path) -> DataSet:
    """The collection, labelled by its CheXpert table if that is there. A study in it needs no report."""
    split, metadata, chexpert = (find_table(folder, name) for name in ("split", "metadata", "chexpert"))
    if not split or not metadata:
        raise DataError(f"{folder}: MIMIC-CXR-JPG needs its split and metadata tables")
    views = {
        row["dicom_id"]: row["viewposition"] for row in read_table(metadata, ("dicom_id", "viewposition"))
    }
    labelled = (
        {row["study_id"]: row for row in read_table(chexpert, ["study_id"], LABEL_COLUMNS)}
        if chexpert
        else {}
    )
    unusable, entries = Unusable(folder), []
    for row in read_table(split, ("dicom_id", "study_id", "subject_id", "split")):
        patient, place = row["subject_id"], f"row {row.number} of {split.name}"
        study = folder / "files" / f"p{patient[:2]}" / f"p{patient}" / f"s{row['study_id']}"
        try:
            marks, text = marks_of(labelled.get(row["study_id"], {})), study.with_suffix(".txt")
            report = cut_sections(text.read_text("utf-8") if text.exists() or not marks else "")
        except OSError as error:
            unusable.add(
                place, f"{error.filename}: {error.strerror}; the reports are in mimic-cxr-reports.zip"
            )
        except ValueError as error:
            unusable.add(place, str(error))
        else:
            view = VIEWS.get(views.get(row["dicom_id"], "").lower(), "")
            image = study / f"{row['dicom_id']}.jpg"
            entries.append(Entry(place, study.name, image, report, patient, view, row["split"], marks))
    return assemble(MIMIC, screen(entries, unusable), unusable)
