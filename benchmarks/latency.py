"""Time two-view studies, from 256 px files to text, beside eager PyTorch without a cache.

Both sides read, gate, retrieve and search with the same code and threads. PyTorch runs the shipped weights,
and the paper's network with random ones for as many tokens as the shipped model's draft has. That network also goes
through export and the SDK, for 35 tokens and without speculation, since random weights write nothing to learn.
"""

import copy
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from kgrrg.export.bundle import export_bundle
from kgrrg.trainer.checkpoint import Checkpoint, load_checkpoint
from kgrrg.trainer.data.iu import load_iu
from kgrrg.trainer.engine.hardware import keep_freed_memory
from kgrrg.trainer.model.eager import EagerBackend
from kgrrg_sdk import Reporter
from kgrrg_sdk.bundle.contents import BUNDLE, DEFAULT_BUNDLE, Bundle
from kgrrg_sdk.bundle.manifest import SPECULATION_FILE
from kgrrg_sdk.pipeline import Pipeline, Request
from kgrrg_sdk.report import Style
from kgrrg_sdk.writing.decoding.speculation import NgramTable
from paper_size import save_paper_size
from timing import arguments, ratio, show, spread, take_turns

Views = Sequence[Path]

_GRAPH_STAGES = ("gate", "vision", "fuse", "decode")


def eager(checkpoint: Checkpoint, bundle: Bundle, threads: int, tokens: int | None = None) -> Pipeline:
    if tokens:
        bundle, model = copy.copy(bundle), bundle.model
        bundle.model = replace(model, max_tokens=tokens, decoding=replace(model.decoding, min_tokens=tokens))
    return Pipeline(EagerBackend(checkpoint.model), bundle, speculate=False, threads=threads)


def timings(pipeline: Pipeline, views: Views, style: Style = "free") -> Mapping[str, float]:
    (report,) = pipeline.run([Request(views, None, True, style)])
    if isinstance(report, Exception):
        raise report
    assert len(report.views) == 2
    return report.timings_ms


def export_without_speculation(checkpoint: Path, bundle: Path) -> None:
    export_bundle(checkpoint, bundle, with_encoder=False)
    manifest = Bundle(bundle).manifest
    np.savez(bundle / SPECULATION_FILE, allow_pickle=False, **NgramTable({}).to_arrays())
    BUNDLE.seal(bundle, manifest)


def main() -> None:
    parser = arguments(__doc__, needs_data=True)
    parser.add_argument("--studies", type=int, default=24)
    options = parser.parse_args()
    keep_freed_memory()  # favours PyTorch, which allocates at every step
    torch.set_num_threads(options.threads)
    reporter, shipped = Reporter(device="cpu", threads=options.threads), load_checkpoint()
    on_openvino = Reporter(device="openvino", threads=options.threads)
    drafted = ((s.views, reporter.generate(s.views, force=True)) for s in load_iu(options.data).split("test"))
    lengths = {}
    for views, report in drafted:
        if len(report.views) == 2:
            lengths[tuple(views)] = len(report.text.split()) + len(report.sentences) + 1
        if len(lengths) == options.studies:
            break

    with tempfile.TemporaryDirectory() as temporary:
        work = Path(temporary)
        save_paper_size(work / "checkpoint", list(lengths))
        export_without_speculation(work / "checkpoint", work / "bundle")
        paper, paper_reporter = (
            load_checkpoint(work / "checkpoint"),
            Reporter(work / "bundle", "cpu", threads=options.threads),
        )
        paper_bundle = Bundle(work / "bundle")
        paper_eager = eager(paper, paper_bundle, options.threads)
        shipped_eager = eager(shipped, Bundle(DEFAULT_BUNDLE), options.threads)
        as_many_tokens = {
            views: eager(paper, paper_bundle, options.threads, n) for views, n in lengths.items()
        }
    sides = {
        "shipped_sdk": lambda views: reporter.generate(views, force=True).timings_ms,
        "shipped_openvino": lambda views: on_openvino.generate(views, force=True).timings_ms,
        "shipped_eager": lambda views: timings(shipped_eager, views, "plain"),
        "paper_eager_as_many_tokens": lambda views: timings(as_many_tokens[views], views),
        "paper_sdk": lambda views: paper_reporter.generate(views, force=True, style="free").timings_ms,
        "paper_eager": lambda views: timings(paper_eager, views),
    }
    stages: dict[str, list[Mapping[str, float]]] = {name: [] for name in sides}
    times = take_turns(
        {name: lambda views, name=name: stages[name].append(sides[name](views)) for name in sides},
        list(lengths),
        turn=4,
    )
    result = {
        "ms": {
            name: {stage: spread([run.get(stage, 0) for run in runs[1:]]) for stage in runs[0]}
            for name, runs in stages.items()
        },
        "shipped_over_the_papers_model": ratio(times["paper_eager_as_many_tokens"], times["shipped_sdk"]),
        "the_same_on_openvino": ratio(times["paper_eager_as_many_tokens"], times["shipped_openvino"]),
        "share_of_reading_retrieval_and_glue": round(
            float(
                np.median(
                    [
                        1 - sum(run.get(s, 0) for s in _GRAPH_STAGES) / run["total"]
                        for run in stages["shipped_sdk"]
                    ]
                )
            ),
            3,
        ),
        "from_the_smaller_model": ratio(times["paper_eager_as_many_tokens"], times["shipped_eager"]),
        "from_the_runtime": ratio(times["shipped_eager"], times["shipped_sdk"]),
        "paper_size_over_eager": ratio(times["paper_eager"], times["paper_sdk"]),
    }
    show(result, options.json)


if __name__ == "__main__":
    main()
