"""An opened bundle, and where the default ones lie."""

import json
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from kgrrg_sdk.arrays import Floats
from kgrrg_sdk.bundle.manifest import (
    GATE_FILE,
    KNOWLEDGE_FILE,
    REPORTS_FILE,
    THUMBNAILS_FILE,
    WORDING_FILE,
    Manifest,
    Precision,
)
from kgrrg_sdk.bundle.migration import upgrade_description
from kgrrg_sdk.bundle.storage import FolderFormat
from kgrrg_sdk.errors import BundleError
from kgrrg_sdk.imaging.preprocess import METHOD
from kgrrg_sdk.knowledge.base import KnowledgeBase

BUNDLE = FolderFormat(
    "bundle",
    "manifest.json",
    version=3,
    error=BundleError,
    upgrade=lambda content, version: upgrade_description(content["model"], version),
)
DEFAULT_MODEL = Path(__file__).parents[1] / "default_model"
DEFAULT_BUNDLE = DEFAULT_MODEL / "bundle"

_LEAST_DIGITS = 12


class Bundle:
    """An opened bundle. Each file is checked against its hash when it is read."""

    def __init__(self, folder: Path) -> None:
        self.stored = BUNDLE.open(folder)
        self.manifest = self.stored.content(Manifest)
        self.model = self.manifest.model
        if self.model.preprocessing != METHOD:
            raise BundleError(
                f"the bundle {folder} needs the preprocessing {self.model.preprocessing!r}; upgrade kgrrg"
            )

    @cached_property
    def knowledge(self) -> KnowledgeBase:
        """The index, entities and triplets."""
        knowledge = KnowledgeBase.from_arrays(self.stored.arrays(KNOWLEDGE_FILE))
        files = {"reports": REPORTS_FILE, "thumbnails": THUMBNAILS_FILE, "usual_sentences": WORDING_FILE}
        added = {
            part: json.loads(self.stored.read(file))
            for part, file in files.items()
            if file in self.stored.files
        }
        return replace(knowledge, **added)

    @cached_property
    def prototypes(self) -> Floats:
        """What the gate measures distance to: [projections, count, width]."""
        return self.stored.arrays(GATE_FILE)["prototypes"].astype(np.float32)

    def expect(self, hash: str) -> None:
        """Raise `BundleError` unless the bundle's hash starts with `hash`."""
        if len(hash) < _LEAST_DIGITS:
            raise BundleError(f"give at least the first {_LEAST_DIGITS} digits of the hash to expect")
        if not self.stored.hash.startswith(hash.lower()):
            raise BundleError(
                f"the bundle {self.stored.path} has the hash {self.stored.hash}, and not the one expected"
            )

    def graph(self, name: str) -> bytes:
        """The ONNX graph `name`."""
        return self.stored.read(f"{name}.onnx")


def exported_default(precision: Precision) -> Path:
    """Where `kgrrg export` puts a bundle of the packaged checkpoint, and where a GPU looks for one."""
    from platformdirs import user_data_path

    return user_data_path("kgrrg", appauthor=False) / f"default-{precision}"
