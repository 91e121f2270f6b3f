"""Run a bundle's image graphs on films, each with the input that the manifest gives it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from kgrrg_sdk.arrays import Pixels
from kgrrg_sdk.bundle.contents import Bundle
from kgrrg_sdk.bundle.manifest import ORIENTATION_GRAPH, ImageInput
from kgrrg_sdk.geometry import Geometry
from kgrrg_sdk.imaging.preprocess import network_input
from kgrrg_sdk.runtime.interface import Arrays, Backend
from kgrrg_sdk.runtime.parallel import map_in_pairs
from kgrrg_sdk.runtime.stopwatch import Stopwatch


@dataclass(frozen=True)
class Frame:
    """The part of a displayed `image` that is read. `pixels` is that part, equalised, at the model's size."""

    image: Pixels
    pixels: Pixels
    geometry: Geometry
    inverted: bool = False

    def corrected(self, turns: int, inverted: bool) -> "Frame":
        """Given quarter turns clockwise, and perhaps inverted."""
        pixels = np.ascontiguousarray(np.rot90(-self.pixels if inverted else self.pixels, -turns))
        return Frame(self.image, pixels, self.geometry.turned(turns), self.inverted != inverted)

    def as_input(self, wanted: ImageInput) -> Pixels:
        """For one graph."""
        if wanted == ImageInput(len(self.pixels)):
            return self.pixels
        return network_input(self.image, self.geometry, self.inverted, wanted)


@dataclass(frozen=True)
class Networks:
    """A bundle on a device."""

    bundle: Bundle
    backend: Backend
    stopwatch: Stopwatch = field(default_factory=Stopwatch)

    def run(self, name: str, frames: Sequence[Frame]) -> list[Arrays]:
        """The graph's outputs for each frame. They are empty if the bundle has no such graph."""
        return self.run_all({name: frames})[name]

    def run_all(self, wanted: Mapping[str, Sequence[Frame]]) -> dict[str, list[Arrays]]:
        """The same for several graphs, which may then run side by side."""
        paired = [name for name in wanted if name in self.backend.paired]
        with self.stopwatch.stage("gate" if ORIENTATION_GRAPH in wanted else "vision"):
            outputs = {name: [] if name in paired else self._run(name, own) for name, own in wanted.items()}
            names = [name for name in paired for _ in wanted[name]]
            frames = ([frame] for name in paired for frame in wanted[name])
            for name, own in zip(names, map_in_pairs(self._run, names, frames), strict=True):
                outputs[name] += own
        return outputs

    def _run(self, name: str, frames: Sequence[Frame]) -> list[Arrays]:
        if not (frames and (graph := self.bundle.manifest.graphs.get(name)) and graph.image):
            return [{} for _ in frames]
        shape = graph.inputs["pixels"].sized({"batch": len(frames), "views": 1})
        pixels = np.stack([frame.as_input(graph.image) for frame in frames]).reshape(shape)
        outputs = self.backend.run(name, {"pixels": pixels})
        first_view = (0,) * ("views" in graph.inputs["pixels"].shape)
        return [
            {key: array[row, *first_view] for key, array in outputs.items()} for row in range(len(frames))
        ]
