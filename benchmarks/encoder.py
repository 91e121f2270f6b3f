"""Time the image encoder on a two-view study, beside OpenVINO on the same graph and with the same threads."""

import sys

import numpy as np

from kgrrg_sdk.backends.cpu import CpuBackend
from kgrrg_sdk.bundle import DEFAULT_BUNDLE, SELF_CHECK_FILE, Bundle
from timing import arguments, ratio, show, spread, take_turns


def main() -> None:
    options = arguments(__doc__).parse_args()
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # It then takes its silent stand-in.
    import openvino

    bundle, core = Bundle(DEFAULT_BUNDLE), openvino.Core()
    ours, pixels = (
        CpuBackend(bundle, options.threads),
        bundle.stored.arrays(SELF_CHECK_FILE)["pixels"].astype(np.float32),
    )
    graph = core.read_model(DEFAULT_BUNDLE / "vision.onnx")
    graph.reshape([1, *pixels.shape])
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": options.threads,
        "ENABLE_HYPER_THREADING": True,
    }
    # Left to itself, it takes bf16 where the CPU has that.
    peers = {
        name: core.compile_model(graph, "CPU", settings | own).create_infer_request()
        for name, own in (("openvino", {}), ("openvino_fp32", {"INFERENCE_PRECISION_HINT": "f32"}))
    }
    errors = {
        name: np.abs(peer.infer(pixels[None])["logits"][0] - ours.encode(pixels).logits).max()
        for name, peer in peers.items()
    }
    contenders = {name: lambda _, peer=peer: peer.infer(pixels[None]) for name, peer in peers.items()}
    times = take_turns({"kgrrg": lambda _: ours.encode(pixels), **contenders}, range(120), turn=30)
    result = {
        "ms": {name: spread(values) for name, values in times.items()},
        "speedup_over_openvino": min(ratio(times[name], times["kgrrg"]) for name in peers),
        "largest_logit_difference": {name: round(float(error), 4) for name, error in errors.items()},
    }
    show(result, options.json)


if __name__ == "__main__":
    main()
