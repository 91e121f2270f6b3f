"""The model bundle: what export writes and the SDK runs. `docs/formats.md` describes it."""

from kgrrg_sdk.bundle.contents import BUNDLE, DEFAULT_BUNDLE, DEFAULT_MODEL, Bundle, exported_default
from kgrrg_sdk.bundle.manifest import (
    ENCODER_GRAPH,
    ENCODER_INPUTS,
    ENCODER_TOKENS,
    GATE_FILE,
    KNOWLEDGE_FILE,
    REPORTS_FILE,
    RETRIEVER_GRAPH,
    SELF_CHECK_FILE,
    SPECULATION_FILE,
    SURVEYOR_GRAPH,
    TOKENIZER_FILE,
    Manifest,
    Precision,
    Signature,
    TensorType,
)

__all__ = [
    "BUNDLE",
    "DEFAULT_BUNDLE",
    "DEFAULT_MODEL",
    "ENCODER_GRAPH",
    "ENCODER_INPUTS",
    "ENCODER_TOKENS",
    "GATE_FILE",
    "KNOWLEDGE_FILE",
    "REPORTS_FILE",
    "RETRIEVER_GRAPH",
    "SELF_CHECK_FILE",
    "SPECULATION_FILE",
    "SURVEYOR_GRAPH",
    "TOKENIZER_FILE",
    "Bundle",
    "Manifest",
    "Precision",
    "Signature",
    "TensorType",
    "exported_default",
]
