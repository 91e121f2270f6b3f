"""Draft the same studies on several backends."""

import numpy as np

from kgrrg.trainer.checkpoint import load_checkpoint
from kgrrg.trainer.model.eager import EagerBackend
from kgrrg_sdk.bundle.contents import Bundle
from kgrrg_sdk.bundle.manifest import SPECULATION_FILE
from kgrrg_sdk.imaging.preprocess import prepare
from kgrrg_sdk.imaging.reading import read_image
from kgrrg_sdk.knowledge.base import KnowledgeBase
from kgrrg_sdk.knowledge.evidence import retrieve
from kgrrg_sdk.perception.calls import decide, study_probabilities
from kgrrg_sdk.perception.networks import Frame, Networks
from kgrrg_sdk.runtime.cpu import CpuBackend
from kgrrg_sdk.text.sentences import to_prose
from kgrrg_sdk.writing.decoding.decoder import Searches, decode
from kgrrg_sdk.writing.decoding.speculation import NgramTable
from kgrrg_sdk.writing.writers import finding_tokens

DRAFTING_GRAPHS = ("orientation", "vision", "high_res", "segmenter", "fusion", "decoder_step")


def model_input(views, bundle):
    return np.stack([prepare(read_image(view), bundle.model.image_size).pixels for view in views])


def drafts(backend, bundle, studies, beam, speculate):
    """In one batch, and without the gate."""
    model, knowledge, inputs = bundle.model, KnowledgeBase.of(bundle), []
    for views in studies:
        pixels = model_input(views, bundle)
        seen = backend.run("vision", {"pixels": pixels[:, None]})
        query = probabilities = study_probabilities(model.findings, seen["logits"][:, 0])
        if model.retrieval.retriever:
            frame = Frame(film := read_image(views[0]), *prepare(film, model.image_size))
            query = Networks(bundle, backend).run("retriever", [frame])[0]["probabilities"]
        findings = finding_tokens(decide(model.findings, probabilities))
        inputs.append(retrieve(knowledge, model.retrieval, query, seen["visual_tokens"][:, 0], findings)[0])
    table = NgramTable.from_arrays(bundle.stored.arrays(SPECULATION_FILE)) if speculate else None
    results = decode(backend, inputs, [Searches(model, table).free(own.findings, beam) for own in inputs])
    return [to_prose(best.draft.sentences) for best in results]


def both_ways(checkpoint_folder, bundle_folder, studies, beam):
    """Through ONNX Runtime with its cache and speculation, and through PyTorch with neither."""
    bundle = Bundle(bundle_folder)
    return (
        drafts(CpuBackend(bundle, None), bundle, studies, beam, True),
        drafts(EagerBackend(load_checkpoint(checkpoint_folder).model), bundle, studies, beam, False),
    )
