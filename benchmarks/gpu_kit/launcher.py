"""Check kgrrg on this machine's GPU, and write one JSON record. The kit holds this file as `run.py`."""

import sys
from pathlib import Path

if __name__ == "__main__":
    kit = Path(__file__).resolve().parent
    if not (kit / "lib" / "gpu_kit" / "runner.py").is_file():
        sys.exit(
            "error: this kit links to the checkout that made it, which is not here. Copy the kit from "
            "the checkout with `cp -rL`, which follows the links"
        )
    sys.path[0] = str(kit / "lib")
    from gpu_kit.runner import main

    sys.exit(main(kit))
