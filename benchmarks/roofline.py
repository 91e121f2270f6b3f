"""How far each stage of a two-view study is from this machine's limits.

The limits are measured: large fp32 and int8 products through ONNX Runtime, and a pass over memory. A stage's
least time is its multiply-adds, or its bytes, at that rate and with the threads that the stage is given.
"""

import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import torch
from torch.utils.flop_counter import FlopCounterMode

from kgrrg.trainer.checkpoint import load_checkpoint
from kgrrg.trainer.data.iu import load_iu
from kgrrg_sdk import Reporter
from kgrrg_sdk.runtime.onnx_runtime import cpu_session
from radiographs import FULL_SIZE, chest
from timing import arguments, show

SIDE = 1024


def least_ms(work: Callable[[], object]) -> float:
    return 1000 * min(timeit.repeat(work, number=1, repeat=20))


def products_a_ms(int8: bool, threads: int) -> float:
    given, result, operator = ("uint8", "int32", "MatMulInteger") if int8 else ("float", "float", "MatMul")
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 20]> g ({given}[n, n] x) => ({result}[n, n] y) '
        f"{{ y = {operator}(x, w) }}"
    )
    model.graph.initializer.append(
        onnx.numpy_helper.from_array(np.ones((SIDE, SIDE), "i1" if int8 else "f4"), "w")
    )
    session, feed = (
        cpu_session(model.SerializeToString(), threads),
        {"x": np.ones((SIDE, SIDE), "u1" if int8 else "f4")},
    )
    return SIDE**3 / least_ms(lambda: session.run(None, feed))


def products_in(work: Callable[[], object]) -> float:
    with FlopCounterMode(display=False) as counter:
        work()
    return counter.get_total_flops() / 2


def main() -> None:
    options = arguments(__doc__, needs_data=True).parse_args()
    fp32, int8 = ({n: products_a_ms(kind, n) for n in (1, options.threads)} for kind in (False, True))
    memory = np.ones(2**28, np.uint8)
    bytes_a_ms = memory.size / least_ms(memory.max)

    reporter, checkpoint = Reporter(device="cpu", threads=options.threads), load_checkpoint()
    reports = [
        reporter.generate(study.views, force=True) for study in load_iu(options.data).split("test")[:100]
    ]
    taken = {
        stage: float(np.median([r.timings_ms.get(stage, 0) for r in reports]))
        for stage in reports[0].timings_ms
    }
    with tempfile.TemporaryDirectory() as folder:
        chest(FULL_SIZE).save_as(path := Path(folder, "large.dcm"))
        taken["read_full_size"] = float(
            np.median([reporter.generate(path).timings_ms["read"] for _ in range(15)])
        )

    model, settings = checkpoint.model, checkpoint.record.description
    pixels = torch.zeros(1, 2, settings.image_size, settings.image_size)
    vectors = torch.zeros(1, settings.retrieval.most_entities, checkpoint.record.sizes.encoder_width)
    given = (
        model.vision(pixels).tokens,
        vectors,
        vectors[..., 0],
        torch.zeros(1, checkpoint.record.sizes.labels, dtype=torch.long),
    )
    fused = model.fusion(*given)
    tokens = torch.zeros(
        1, int(np.median([len(r.text.split()) + len(r.sentences) + 1 for r in reports])), dtype=torch.long
    )
    keys = products_in(
        lambda: [layer.memory_attention.keys_and_values(fused) for layer in model.decoder.stack]
    )
    folded = products_in(model.fusion.general.constants)

    def see() -> object:
        assert model.segmenter
        return model.vision(pixels), model.vision.high_res_maps(pixels[:, 0]), model.segmenter(pixels[:, 0])

    least = {
        "read_full_size": 2 * 2 * np.prod(FULL_SIZE) / bytes_a_ms,  # copied from the file, and then summed
        "gate": products_in(lambda: model.orientation.probabilities(pixels[0])) / fp32[1],
        "vision": products_in(see) / fp32[options.threads],
        "retrieve": checkpoint.knowledge.index.log_distributions.nbytes / bytes_a_ms,
        "fuse": (products_in(lambda: model.fusion(*given)) - folded + keys) / int8[1],
        "decode": (products_in(lambda: model.decoder(tokens, fused)) - keys) / int8[1],
    }
    result = {
        "billion_multiply_adds_a_second": {
            f"{name}_{threads}_threads": round(rate / 1e6)
            for name, rates in (("fp32", fp32), ("int8", int8))
            for threads, rate in rates.items()
        },
        "gigabytes_a_second": round(bytes_a_ms / 1e6, 1),
        "stages": {
            stage: {
                "ms": round(taken[stage], 2),
                "least_ms": round(float(ms), 3),
                "times": round(float(taken[stage] / ms), 1),
            }
            for stage, ms in least.items()
        },
    }
    show(result, options.json)


if __name__ == "__main__":
    main()
