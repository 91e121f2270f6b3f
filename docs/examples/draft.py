"""Draft each study in a folder, and save it as DICOM SR: python draft.py STUDIES OUTPUT"""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kgrrg_sdk import InputError, Reporter, StudyFiles, find_studies
from kgrrg_sdk.formats import to_sr

folder, output = map(Path, sys.argv[1:])
studies = [found for found in find_studies(folder) if isinstance(found, StudyFiles)]


def draft(number: int, study: StudyFiles) -> str:
    try:
        report = reporter.generate(study.paths)
        (output / f"{number}.dcm").write_bytes(to_sr(report))
    except InputError as error:  # This study is refused, and the others are not affected.
        return f"refused: {error}"
    return f"{report.priority}: {report.impression} Not assessed: {', '.join(report.not_assessed)}."


# Load the model once, and share it between threads.
with Reporter(threads=1) as reporter, ThreadPoolExecutor(4) as pool:
    for line in pool.map(draft, range(len(studies)), studies):
        print(line)
