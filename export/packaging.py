"""Make a checkpoint the packaged model: `python -m kgrrg.export.packaging CHECKPOINT`."""

import hashlib
import json
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from kgrrg.export.bundle import export_bundle
from kgrrg.export.skeleton import hollowed
from kgrrg.trainer.checkpoint import CHECKPOINT, DEFAULT_CHECKPOINT
from kgrrg_sdk.bundle.contents import DEFAULT_BUNDLE, DEFAULT_MODEL, Bundle
from kgrrg_sdk.bundle.packaged import PARTS, SKELETONS, WEIGHTS, checkpoint_rows


def package_model(checkpoint: Path) -> None:
    """The checkpoint, its int8 bundle, and the skeletons of its fp16 graphs."""
    with CHECKPOINT.create(DEFAULT_CHECKPOINT) as folder:
        shutil.copytree(checkpoint, folder, dirs_exist_ok=True)
    export_bundle(DEFAULT_CHECKPOINT, DEFAULT_BUNDLE, "int8", with_encoder=False)
    with tempfile.TemporaryDirectory() as work:
        export_bundle(DEFAULT_CHECKPOINT, Path(work), "fp16", with_encoder=False)
        half, rows = Bundle(Path(work)), checkpoint_rows(weights := (DEFAULT_MODEL / WEIGHTS).read_bytes())
        arrays: dict[str, Any] = {
            f"{graph}.{part}": array
            for graph in half.manifest.graphs
            for part, array in zip(PARTS, hollowed(half.graph(graph), rows), strict=True)
        }
    arrays["weights_hash"] = np.frombuffer(hashlib.sha256(weights).digest(), np.uint8)
    own = {key: half.stored.raw_content[key] for key in ("precision", "graphs", "checkpoint_hash")}
    np.savez_compressed(DEFAULT_MODEL / SKELETONS, manifest=np.array(json.dumps(own).encode()), **arrays)


if __name__ == "__main__":
    package_model(Path(sys.argv[1]))
