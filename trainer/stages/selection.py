"""Score a decoder between epochs, by the SDK's own search."""

from collections.abc import Iterable, Sequence

from torch import Tensor

from kgrrg.trainer.config import Config
from kgrrg.trainer.data.study import Study
from kgrrg.trainer.evaluation.language import Protocol
from kgrrg.trainer.model.decoder import Decoder
from kgrrg.trainer.model.eager import EagerDecoding
from kgrrg.trainer.stages.examples import Example
from kgrrg_sdk.text.sentences import to_prose
from kgrrg_sdk.writing.decoding.prefix_cache import PrefixCache
from kgrrg_sdk.writing.decoding.rules import FreeRules
from kgrrg_sdk.writing.decoding.search import run_searches, search


def bleu_4(
    decoder: Decoder,
    vocabulary: Sequence[str],
    config: Config,
    training: Sequence[Study],
    memories: Iterable[tuple[Example, Tensor]],
) -> float:
    """By the protocol of `kgrrg evaluate`."""
    rules, most = FreeRules(vocabulary, config.decoding.min_tokens), config.decoder.max_tokens
    references, drafts = [], []
    for example, memory in memories:
        steps = search(PrefixCache(rules, most), config.decoding.beam)
        (best,) = run_searches(EagerDecoding(decoder, memory), [steps])
        references.append(example.study.findings_text)
        drafts.append(to_prose(best.draft.sentences))
    return Protocol(study.findings_text for study in training).bleu_4(references, drafts)
