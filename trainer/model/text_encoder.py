"""The BERT knowledge encoder (equation 11). It runs in training and indexing, never for a report."""

from collections.abc import Sequence

import numpy as np
import torch
import transformers
from torch import Tensor
from tqdm import tqdm

from kgrrg.trainer.errors import MissingModelError, PretrainedModelError, first_line
from kgrrg.trainer.model.revisions import loaded_commit
from kgrrg_sdk.arrays import Floats
from kgrrg_sdk.bundle.description import Retrieval
from kgrrg_sdk.bundle.manifest import ENCODER_TOKENS
from kgrrg_sdk.knowledge.base import KnowledgeBase

_BATCH, _PROBES = 16, 3
_STORED_ERROR = 0.01  # the stored vectors are fp16


class TextEncoder:
    """A Hugging Face model, by hub name or folder. Its `revision` is the hub's commit that was loaded."""

    def __init__(self, name: str, revision: str | None) -> None:
        transformers.logging.set_verbosity_error()
        try:
            self.model = transformers.AutoModel.from_pretrained(name, revision=revision).eval()
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(name, revision=revision)
        except (OSError, ValueError) as error:
            raise MissingModelError(
                f"cannot load the knowledge encoder {name}; give a folder that holds it with --encoder. "
                f"The cause: {first_line(error)}"
            ) from error
        self.revision = loaded_commit(name, revision)

    def tokenize(self, sentences: Sequence[str]) -> dict[str, Tensor]:
        """The model's padded inputs."""
        return dict(
            self.tokenizer(
                list(sentences), padding=True, truncation=True, max_length=ENCODER_TOKENS, return_tensors="pt"
            )
        )

    @torch.no_grad()
    def embed(self, sentences: Sequence[str]) -> Tensor:
        """The mean of the last layer over each sentence's tokens: [sentences, width]."""
        vectors = []
        for start in tqdm(range(0, len(sentences), _BATCH), desc="knowledge encoder", mininterval=1):
            inputs = self.tokenize(sentences[start : start + _BATCH])
            mask = inputs["attention_mask"][..., None]
            vectors.append((self.model(**inputs).last_hidden_state * mask).sum(1) / mask.sum(1))
        return torch.cat(vectors)


def probe_sentences(knowledge: KnowledgeBase) -> list[str]:
    """A few sentences whose vectors `knowledge` holds."""
    return [knowledge.graph.sentence(entity) for entity in range(min(_PROBES, len(knowledge.graph.entities)))]


def check_same_encoder(fresh: Floats, knowledge: KnowledgeBase, source: object, pinned: Retrieval) -> None:
    """`fresh` is what the encoder from `source` makes of the `probe_sentences`."""
    stored = knowledge.entity_vectors[:_PROBES].astype(np.float32)
    if fresh.shape != stored.shape or np.linalg.norm(fresh - stored) > _STORED_ERROR * np.linalg.norm(stored):
        raise PretrainedModelError(
            f"{source} is not the knowledge encoder of this model, which is {pinned.encoder} at revision "
            f"{pinned.encoder_revision}"
        )
