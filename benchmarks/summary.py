"""Run every comparison with a peer, and print the results."""

import json
import subprocess
import sys
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from timing import arguments, show

# Where each ratio is in the results.
ROWS = {
    "A study, beside the paper's model in PyTorch": ("latency", "shipped_over_the_papers_model"),
    "The paper's size, beside itself in PyTorch": ("latency", "paper_size_over_eager"),
    "The image networks, beside OpenVINO": ("encoder", "speedup_over_openvino"),
    "Greedy decoding, beside CTranslate2": ("decode", "greedy", "speedup_over_ctranslate2"),
    "Beam 3 decoding, beside CTranslate2": ("decode", "beam", "speedup_over_ctranslate2"),
    "Native DICOM, beside pydicom": ("reading", "native", "speedup_over_pydicom"),
    "JPEG 2000 DICOM, beside pydicom": ("reading", "jpeg_2000", "speedup_over_pydicom"),
    "A folder of full-size files, beside a loop": ("device", "full_size_files", "speedup_over_loop"),
}


def plot(results: dict[str, Any], path: Path) -> None:
    ratios: list[Any] = [reduce(getitem, place, results) for place in ROWS.values()]
    axes = (figure := Figure(figsize=(8, 3.4), layout="constrained")).subplots()
    axes.bar_label(axes.barh(list(ROWS), ratios), fmt="%.1f×")
    axes.set(xscale="log", xlabel="times as fast")
    axes.invert_yaxis()
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = arguments(__doc__, needs_data=True)
    parser.add_argument("--plot", type=Path, help="write a PNG file of the ratios here")
    parser.add_argument("--base-python", default=sys.executable, help="of a plain install, for device.py")
    options, results = parser.parse_args(), {}
    for name in ("device", "reading", "retrieval", "roofline", "encoder", "decode", "latency"):
        python = options.base_python if name == "device" else sys.executable
        command = [
            python,
            Path(__file__).with_name(f"{name}.py"),
            "--json",
            "--threads",
            str(options.threads),
        ]
        command += [] if name in ("reading", "encoder") else ["--data", options.data]
        results[name] = json.loads(subprocess.check_output(command))
        if not options.json:
            show({name: results[name]}, as_json=False)
    if options.json:
        show(results, as_json=True)
    if options.plot:
        plot(results, options.plot)


if __name__ == "__main__":
    main()
