"""An opened bundle, and where the default ones lie."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import msgspec
import numpy as np

from kgrrg_sdk.arrays import Floats
from kgrrg_sdk.bundle.description import PREPROCESSING
from kgrrg_sdk.bundle.manifest import GATE_FILE, PHRASEBOOK_FILE, Manifest, Precision
from kgrrg_sdk.bundle.migration import upgrade_manifest
from kgrrg_sdk.bundle.storage import FolderFormat
from kgrrg_sdk.errors import BundleError
from kgrrg_sdk.template import Template

BUNDLE = FolderFormat("bundle", "manifest.json", version=4, error=BundleError, upgrade=upgrade_manifest)
DEFAULT_MODEL = Path(__file__).parents[1] / "default_model"
DEFAULT_BUNDLE = DEFAULT_MODEL / "bundle"

_LEAST_DIGITS = 12


class Bundle:
    """An opened bundle. Each file is checked against its hash when it is read."""

    def __init__(self, folder: Path) -> None:
        self.stored = BUNDLE.open(folder)
        self.manifest = self.stored.content(Manifest)
        self.model = self.manifest.model
        if self.model.preprocessing != PREPROCESSING:
            raise BundleError(
                f"the bundle {folder} needs the preprocessing {self.model.preprocessing!r}; upgrade kgrrg"
            )

    @cached_property
    def prototypes(self) -> Floats:
        """What the gate measures distance to: [projections, count, width]."""
        return self.stored.arrays(GATE_FILE)["prototypes"].astype(np.float32)

    @cached_property
    def wording(self) -> Template:
        """The phrases that `kgrrg index --wording` took from a site's reports, if any."""
        stored = self.stored.read(PHRASEBOOK_FILE) if PHRASEBOOK_FILE in self.stored.files else b"{}"
        return msgspec.json.decode(stored, type=Template)

    def expect(self, hash: str) -> None:
        """Raise `BundleError` unless the bundle's hash starts with `hash`."""
        if len(hash) < _LEAST_DIGITS:
            raise BundleError(f"give at least the first {_LEAST_DIGITS} digits of the hash to expect")
        if not self.stored.hash.startswith(hash.lower()):
            raise BundleError(
                f"the bundle {self.stored.path} has the hash {self.stored.hash}, and not the one expected"
            )

    @contextmanager
    def copied(
        self, output: Path, without: Collection[str], manifest: Manifest | None = None
    ) -> Iterator[Path]:
        """Yield a new bundle's folder with all other files, to add to. It is sealed, and takes `output`'s place."""
        with BUNDLE.create(output) as folder:
            for name in self.stored.files.keys() - set(without):
                (folder / Path(name).name).write_bytes(self.stored.read(name))
            yield folder
            BUNDLE.seal(folder, manifest or self.manifest)

    def graph(self, name: str) -> bytes:
        """The ONNX graph `name`."""
        return self.stored.read(f"{name}.onnx")


def exported_default(precision: Precision) -> Path:
    """Where `kgrrg export` puts a bundle of the packaged checkpoint, and where a GPU looks for one.

    Installs with different models share the data folder, so the name holds the packaged bundle's hash.
    """
    from platformdirs import user_data_path

    packaged = BUNDLE.open(DEFAULT_BUNDLE).hash[:_LEAST_DIGITS]
    return user_data_path("kgrrg", appauthor=False) / f"default-{precision}-{packaged}"
