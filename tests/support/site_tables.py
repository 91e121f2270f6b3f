"""A site's table, with a made-up image for each row."""

import csv
import io

import numpy as np
from PIL import Image

from phantoms import frontal


def write_site_table(path, rows, **dialect):
    """`rows` are dicts. Each gets a study id, a view and an image unless it names its own."""
    path.parent.mkdir(parents=True, exist_ok=True)
    picture = io.BytesIO()
    Image.fromarray((frontal(np.random.default_rng(0)) * 255).astype(np.uint8)).save(picture, "png")
    rows = [
        {"study": f"s{n}", "image": f"{path.stem}{n}.png", "view": "PA"} | row for n, row in enumerate(rows)
    ]
    for image in {path.parent / row["image"] for row in rows}:
        if not image.exists():
            image.write_bytes(picture.getvalue())
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, dict.fromkeys(name for row in rows for name in row), **dialect)
        writer.writeheader()
        writer.writerows(rows)
    return path
