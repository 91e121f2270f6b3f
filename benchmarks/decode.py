"""Time decoding from a ready memory, in int8 with the shipped weights, beside CTranslate2.

The studies are drafted in the plain style, as by default. CTranslate2 has no masks, so it writes what the decoder would
without them, and each side's time is divided by its tokens. Without masks, both must first give the same tokens.
CTranslate2 projects the memory to keys and values as it starts, so our time includes the whole fusion graph, which
does that and more. It runs on one thread and on all, and the faster counts.
"""

import sys
import tempfile
from dataclasses import replace
from functools import partial
from operator import eq
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from briefs import briefs_of
from ctranslate2_peer import Peer
from kgrrg.trainer.checkpoint import load_checkpoint
from kgrrg.trainer.data.iu import load_iu
from kgrrg_sdk.arrays import Floats
from kgrrg_sdk.assessment import Assessment
from kgrrg_sdk.bundle.contents import DEFAULT_BUNDLE, Bundle
from kgrrg_sdk.bundle.description import Decoding
from kgrrg_sdk.bundle.manifest import SPECULATION_FILE
from kgrrg_sdk.bundle.packaged import fill_for_gpu
from kgrrg_sdk.knowledge.base import KnowledgeBase
from kgrrg_sdk.knowledge.evidence import retrieve
from kgrrg_sdk.runtime.cpu import CpuBackend
from kgrrg_sdk.runtime.interface import FusionInput
from kgrrg_sdk.writing.decoding.decoder import Searches, decode
from kgrrg_sdk.writing.decoding.facts import tokens_of
from kgrrg_sdk.writing.decoding.grounding import Grammar
from kgrrg_sdk.writing.decoding.speculation import NgramTable
from kgrrg_sdk.writing.plan import plan_of
from timing import arguments, show, spread, take_turns


class Study(NamedTuple):
    assessment: Assessment
    given: FusionInput
    memory: Floats


class Ours:
    def __init__(self, bundle: Bundle, threads: int, speculate: bool = True) -> None:
        self._backend, self._grammar = CpuBackend(bundle, threads), Grammar(bundle.model.vocabulary)
        table = NgramTable.from_arrays(bundle.stored.arrays(SPECULATION_FILE)) if speculate else None
        self._searches = Searches(replace(bundle.model, decoding=Decoding()), table)

    def plain(self, study: Study, beam: int) -> list[int]:
        start = self._grammar.start(plan_of(study.assessment), study.assessment)
        return list(decode(self._backend, [study.given], [self._searches.plain(start, beam)])[0].tokens[1:-1])

    def unmasked(self, study: Study) -> list[int]:
        (best,) = decode(self._backend, [study.given], [self._searches.free(study.given.findings, 1)])
        return list(best.tokens[1 : -1 if best.finished else None])


def by_peer(peer: Peer, study: Study, beam: int) -> list[int]:
    return peer.decode(study.memory, beam)


def main() -> None:
    parser = arguments(__doc__, needs_data=True)
    parser.add_argument("--studies", type=int, help="the default is the whole test split")
    options = parser.parse_args()
    bundle, model = Bundle(DEFAULT_BUNDLE), load_checkpoint().model
    knowledge, studies = KnowledgeBase.of(bundle), []
    torch.set_num_threads(1)
    for assessment, _, _, seen in briefs_of(bundle, load_iu(options.data).split("test")[: options.studies]):
        if seen and (plan := plan_of(assessment)):
            given, _ = retrieve(knowledge, bundle.model.retrieval, *seen, tokens_of(plan, assessment))
            studies.append(
                Study(assessment, given, model.fusion(*(torch.tensor(part)[None] for part in given)).numpy())
            )

    with tempfile.TemporaryDirectory() as name, tempfile.TemporaryDirectory() as half:
        folder, peer = Path(name), partial(Peer, model.decoder, bundle.model.vocabulary)
        fill_for_gpu(Path(half))
        exact, exact_peer = Ours(Bundle(Path(half)), options.threads), peer(folder / "float32", "float32", 1)
        peers = {
            f"ctranslate2_{n}_threads": peer(folder / str(n), "int8", n) for n in sorted({1, options.threads})
        }
    same = sum(exact.unmasked(study) == by_peer(exact_peer, study, 1) for study in studies)
    if same < 0.9 * len(studies):
        sys.exit(f"without masks, only {same} of {len(studies)} studies get CTranslate2's tokens")

    ours, slow = Ours(bundle, options.threads), Ours(bundle, options.threads, speculate=False)
    result: dict[str, Any] = {
        "studies": len(studies),
        "threads": options.threads,
        "same_tokens_unmasked": same,
    }
    for search, beam in (("greedy", 1), ("beam", 3)):
        contenders = {
            "kgrrg": partial(ours.plain, beam=beam),
            "without_speculation": partial(slow.plain, beam=beam),
        }
        contenders |= {side: partial(by_peer, engine, beam=beam) for side, engine in peers.items()}
        drafts = {side: list(map(write, studies)) for side, write in contenders.items()}
        times = take_turns(contenders, studies, turn=60)
        # Of the totals, since the median would leave out the drafts that speculation does not cover.
        each = {side: sum(times[side]) / sum(len(own) + 1 for own in drafts[side]) for side in contenders}
        peers_best = min(each[name] for name in peers)
        result[search] = {
            "speedup_over_ctranslate2": round(peers_best / each["kgrrg"], 2),
            "without_speculation": round(peers_best / each["without_speculation"], 2),
            "ms": {side: spread(values) for side, values in times.items()},
            "mean_tokens": {
                side: round(float(np.mean(list(map(len, own)))), 1) for side, own in drafts.items()
            },
            "same_with_and_without_speculation": sum(map(eq, drafts["kgrrg"], drafts["without_speculation"])),
        }
    show(result, options.json)


if __name__ == "__main__":
    main()
