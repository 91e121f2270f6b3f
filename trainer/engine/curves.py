"""A stage's losses and scores, as a table and a picture."""

import csv
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure

#: By name, points of (epochs done, value).
Curves = Mapping[str, Sequence[Sequence[float]]]

# Drawing can take longer than a small data set's epoch.
_SECONDS_BETWEEN_PICTURES = 10


def save_curves(folder: Path, stage: str, curves: Curves, final: bool) -> None:
    """Write `STAGE.csv`, and `STAGE.png` if these are the `final` curves or it is not recent."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / f"{stage}.csv").open("w", encoding="utf-8", newline="") as file:
        rows = ([name, round(epoch, 3), round(value, 5)] for name in curves for epoch, value in curves[name])
        csv.writer(file).writerows([["curve", "epoch", "value"], *rows])
    picture = folder / f"{stage}.png"
    if not final and picture.exists() and time.time() - picture.stat().st_mtime < _SECONDS_BETWEEN_PICTURES:
        return
    figure = Figure(figsize=(4.5 * len(curves), 3.2), layout="constrained")
    for place, (name, points) in enumerate(curves.items(), start=1):
        axes = figure.add_subplot(1, len(curves), place, title=f"{stage}: {name}", xlabel="epochs")
        axes.plot(*zip(*points, strict=True), marker=".")
        axes.grid(alpha=0.3)
    figure.savefig(picture)
