"""A bundle's manifest, and the names of its files."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from kgrrg_sdk.description import ModelDescription

KNOWLEDGE_FILE = "knowledge.npz"
REPORTS_FILE, THUMBNAILS_FILE, WORDING_FILE = "reports.json", "thumbnails.json", "wording.json"
GATE_FILE = "gate.npz"
SPECULATION_FILE = "guesses.npz"
SELF_CHECK_FILE = "self_check.npz"
CLOSE_UP_GRAPH, RETRIEVER_GRAPH, SURVEYOR_GRAPH = "close_up", "retriever", "surveyor"
ENCODER_GRAPH, TOKENIZER_FILE = "knowledge_encoder", "tokenizer.json"
ENCODER_INPUTS = ("input_ids", "attention_mask", "token_type_ids")
ENCODER_TOKENS = 128

Precision = Literal["fp32", "fp16", "int8"]


@dataclass(frozen=True)
class TensorType:
    """A NumPy type's name, and a shape whose dynamic axes are named."""

    dtype: str
    shape: tuple[int | str, ...]

    def sized(self, axes: Mapping[str, int]) -> tuple[int, ...]:
        """The shape, given the length of each dynamic axis."""
        return tuple(axes[axis] if isinstance(axis, str) else axis for axis in self.shape)


@dataclass(frozen=True)
class Signature:
    """A graph's inputs and outputs, so that a backend can allocate them without parsing ONNX."""

    inputs: dict[str, TensorType]
    outputs: dict[str, TensorType]

    @property
    def carried(self) -> dict[str, TensorType]:
        """The inputs whose next value is the output `new_NAME`."""
        return {name: tensor for name, tensor in self.inputs.items() if f"new_{name}" in self.outputs}


@dataclass(frozen=True)
class Manifest:
    """The content of `manifest.json`."""

    model: ModelDescription
    precision: Precision
    graphs: dict[str, Signature]
    memory_lengths: tuple[int, int]  # for one view and for two
    checkpoint_hash: str
    close_up_shares: tuple[float, ...] = ()  # of each label's logits for the frontal view

    @property
    def drafting_graphs(self) -> list[str]:
        """All but the knowledge encoder."""
        return [name for name in self.graphs if name != ENCODER_GRAPH]
