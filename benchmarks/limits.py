"""Time `kgrrg generate` on files at and past the input limits, under a 1 GB memory cap. Linux only."""

import io
import json
import os
import resource
import subprocess
import tempfile
import time
import zlib
from pathlib import Path

import numpy as np
import pydicom
from PIL import Image

from kgrrg_sdk.imaging.limits import MAX_FILE_BYTES
from radiographs import CHEST
from timing import KGRRG

CAP = 1_000_000_000


def write_cases(folder: Path) -> None:
    with (folder / "too_many_bytes.dcm").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    Image.new("L", (9000, 9000)).save(folder / "too_many_pixels.png")

    dataset = pydicom.dcmread(CHEST)
    large = Image.fromarray(dataset.pixel_array).resize((6000, 6000), Image.Resampling.NEAREST)
    dataset.Rows = dataset.Columns = 65535
    dataset.save_as(folder / "too_many_pixels.dcm")
    dataset.Rows = dataset.Columns = 6000
    dataset.PixelData = np.asarray(large).tobytes()
    dataset.save_as(folder / "allowed_6000_square.dcm")

    del dataset.PixelData
    dataset.file_meta.TransferSyntaxUID = pydicom.uid.DeflatedExplicitVRLittleEndian
    dataset.save_as(buffer := io.BytesIO())
    meta = buffer.getvalue()[: 144 + int.from_bytes(buffer.getvalue()[140:144], "little")]
    deflater = zlib.compressobj(1, wbits=-zlib.MAX_WBITS)
    bomb = b"".join(deflater.compress(bytes(1_000_000)) for _ in range(2000)) + deflater.flush()
    (folder / "inflates_to_2_gb.dcm").write_bytes(meta + bomb)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_cases(Path(folder))
        for path in sorted(Path(folder).iterdir()):
            started = time.perf_counter()
            result = subprocess.run(
                [*KGRRG, "generate", os.fspath(path), "--format", "json"],
                capture_output=True,
                preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (CAP, CAP)),
            )
            seconds, record = time.perf_counter() - started, json.loads(result.stdout)
            cause = (record["reason"] or "").split(": ")[-1]
            print(f"{path.name:<26}{seconds:5.2f} s  {record['status']}  {cause}")


if __name__ == "__main__":
    main()
