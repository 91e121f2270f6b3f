"""Our decoder's weights in CTranslate2, whose Whisper model is the one that decodes from a given memory."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import ctranslate2
import numpy as np
import torch
from ctranslate2.specs import TransformerDecoderSpec, WhisperSpec
from torch import nn

from kgrrg.trainer.model.decoder import Decoder
from kgrrg_sdk.arrays import Floats
from kgrrg_sdk.text.vocabulary import END


class Peer:
    """Searches as we do: no length penalty, and the likeliest finished report."""

    def __init__(
        self, decoder: Decoder, vocabulary: Sequence[str], folder: Path, precision: str, threads: int
    ) -> None:
        spec = _specification(copy.deepcopy(decoder))  # quantising writes over the arrays that it is given
        spec.register_vocabulary(
            ["<|endoftext|>" if row == END else word for row, word in enumerate(vocabulary)]
        )
        spec.validate()
        spec.optimize(quantization=precision)
        folder.mkdir()
        spec.save(str(folder))
        self._model = ctranslate2.models.Whisper(str(folder), compute_type=precision, intra_threads=threads)
        self._max_tokens = decoder.positions.num_embeddings

    def decode(self, memory: Floats, beam: int) -> list[int]:
        """The tokens between start and end, from `memory`: [1, length, width]."""
        (result,) = self._model.generate(
            ctranslate2.StorageView.from_array(memory),
            [[END]],
            beam_size=beam,
            length_penalty=0,
            max_length=2 * self._max_tokens,  # Whisper halves it
            suppress_blank=False,
            suppress_tokens=[],
        )
        return result.sequences_ids[0]


def _specification(decoder: Decoder) -> Any:
    heads, width = decoder.stack[0].self_attention.heads, decoder.tokens.embedding_dim
    spec = WhisperSpec(1, heads, len(decoder.stack), heads)
    _fill_unused_encoder(spec.encoder, width)
    spec.decoder = target = TransformerDecoderSpec(len(decoder.stack), heads)
    target.scale_embeddings = False
    target.embeddings.weight = decoder.tokens.weight.numpy()
    target.position_encodings.encodings = decoder.positions.weight.numpy()
    _norm(target.layer_norm, decoder.norm)
    _linear(target.projection, decoder.output)
    for theirs, ours in zip(target.layer, decoder.stack, strict=True):
        own, memory = ours.self_attention, ours.memory_attention
        _norm(theirs.self_attention.layer_norm, ours.self_norm)
        _linear(theirs.self_attention.linear[0], own.query, own.key, own.value)
        _linear(theirs.self_attention.linear[1], own.output)
        _norm(theirs.attention.layer_norm, ours.memory_norm)
        _linear(theirs.attention.linear[0], memory.query)
        _linear(theirs.attention.linear[1], memory.key, memory.value)
        _linear(theirs.attention.linear[2], memory.output)
        _norm(theirs.ffn.layer_norm, ours.feed_norm)
        _linear(theirs.ffn.linear_0, ours.feed_forward[0])
        _linear(theirs.ffn.linear_1, ours.feed_forward[2])
    return spec


def _fill_unused_encoder(encoder: Any, width: int) -> None:
    """Features whose last axis is the width are taken as already encoded."""
    (layer,) = encoder.layer
    for convolution, channels in ((encoder.conv1, 1), (encoder.conv2, width)):
        convolution.weight, convolution.bias = np.ones((width, channels, 3), "f4"), np.zeros(width, "f4")
    encoder.position_encodings.encodings = np.zeros((1, width), "f4")
    for norm in (encoder.layer_norm, layer.self_attention.layer_norm, layer.ffn.layer_norm):
        _norm(norm, nn.LayerNorm(width))
    for linear in (*layer.self_attention.linear, layer.ffn.linear_0, layer.ffn.linear_1):
        _linear(linear, nn.Linear(width, width))


def _norm(target: Any, norm: nn.LayerNorm) -> None:
    target.gamma, target.beta = norm.weight.detach().numpy(), norm.bias.detach().numpy()


def _linear(target: Any, *parts: Any) -> None:
    target.weight = torch.cat([part.weight for part in parts]).detach().numpy()
    target.bias = torch.cat([part.bias for part in parts]).detach().numpy()
