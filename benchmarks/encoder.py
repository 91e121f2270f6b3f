"""Time the image networks on a two-view study, beside OpenVINO on the same graphs and with the same threads.

They are the overview on both views, and the close-up and the surveyor on the frontal.
"""

from functools import partial

import numpy as np

from kgrrg_sdk.arrays import Floats, Pixels
from kgrrg_sdk.backends.cpu import CpuBackend
from kgrrg_sdk.backends.openvino_cpu import OpenVinoBackend
from kgrrg_sdk.bundle import DEFAULT_BUNDLE, SELF_CHECK_FILE, Bundle
from timing import arguments, ratio, show, spread, take_turns


def logits_of(backend: CpuBackend, pixels: Pixels) -> Floats:
    backend.survey(pixels[:1])
    return np.concatenate([backend.encode(pixels).logits, backend.look_closely(pixels[:1]).logits])


def main() -> None:
    options, bundle = arguments(__doc__).parse_args(), Bundle(DEFAULT_BUNDLE)
    pixels = bundle.stored.arrays(SELF_CHECK_FILE)["pixels"].astype(np.float32)
    # Left to itself, OpenVINO pins its threads, and takes bf16 where the CPU has that. The device does neither.
    own_way = {"PERFORMANCE_HINT": "LATENCY", "ENABLE_HYPER_THREADING": True}
    backends = {
        "kgrrg": CpuBackend(bundle, options.threads),
        "openvino": OpenVinoBackend(bundle, options.threads, own_way),
        "openvino_fp32": OpenVinoBackend(bundle, options.threads),
    }
    contenders = {name: partial(logits_of, backend) for name, backend in backends.items()}
    times, peers = take_turns(contenders, [pixels] * 120, turn=20), list(backends)[1:]
    errors = {name: np.abs(contenders[name](pixels) - contenders["kgrrg"](pixels)).max() for name in peers}
    result = {
        "ms": {name: spread(values) for name, values in times.items()},
        "speedup_over_openvino": min(ratio(times[name], times["kgrrg"]) for name in peers),
        "largest_logit_difference": {name: round(float(error), 4) for name, error in errors.items()},
    }
    show(result, options.json)


if __name__ == "__main__":
    main()
