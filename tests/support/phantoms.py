"""Made-up radiographs and a made-up data set in the Indiana layout."""

import csv

import numpy as np
from PIL import Image

NORMAL_HEART = ["The heart is normal in size.", "Heart size is within normal limits."]
OTHER_SENTENCES = [
    "There is no pneumothorax.",
    "The bony structures are intact.",
    "Mild degenerative changes of the thoracic spine.",
    "No focal consolidation is seen.",
]


def frontal(rng, big_heart=False, effusion=False, shape=(96, 96)):
    """Values in [0, 1]. No flip or turn of it looks the same."""
    y, x = np.mgrid[-1 : 1 : 1j * shape[0], -1 : 1 : 1j * shape[1]]
    x, y = x + rng.uniform(-0.03, 0.03), y + rng.uniform(-0.03, 0.03)
    lungs = (((np.abs(x) - 0.42) / 0.3) ** 2 + ((y + 0.2) / 0.6) ** 2 < 1) & ~(
        effusion & (x < 0) & (y > -0.25)
    )
    heart = ((x - 0.2) / (0.6 if big_heart else 0.25)) ** 2 + (
        (y - 0.2) / (0.45 if big_heart else 0.25)
    ) ** 2 < 1
    body = 0.75 - 0.25 * x**2 + 0.15 * y
    return np.clip(body - 0.45 * (lungs & ~heart) + rng.normal(0, 0.005, shape), 0, 1)


def lateral(rng, shape=(96, 96)):
    y, x = np.mgrid[-1 : 1 : 1j * shape[0], -1 : 1 : 1j * shape[1]]
    lung = ((x - rng.uniform(-0.05, 0.05)) / 0.5) ** 2 + ((y + 0.2) / 0.55) ** 2 < 1
    return np.clip(0.75 - 0.3 * x**2 + 0.2 * y - 0.5 * lung + rng.normal(0, 0.005, shape), 0, 1)


def save_png(path, image):
    Image.fromarray((image * 255).round().astype(np.uint8)).save(path)
    return path


def write_data_set(folder, sizes=(("train", 48), ("val", 16), ("test", 12))):
    """Half the studies have a large heart, and half an effusion."""
    rng = np.random.default_rng(0)
    (folder / "images").mkdir(parents=True)
    tables = {
        "indiana_reports": [("uid", "MeSH", "findings", "impression")],
        "indiana_projections": [("uid", "filename", "projection")],
        "split": [("uid", "split")],
    }
    for uid, split in enumerate(split for split, count in sizes for _ in range(count)):
        big_heart, effusion = bool(uid & 1), bool(uid & 2)
        sentences = [
            "The heart is enlarged." if big_heart else rng.choice(NORMAL_HEART),
            "There is a right pleural effusion." if effusion else "No pleural effusion.",
            *rng.choice(OTHER_SENTENCES, 2, replace=False),
        ]
        codes = ["Cardiomegaly"] * big_heart + ["Pleural Effusion/right"] * effusion
        tables["indiana_reports"].append((uid, ";".join(codes) or "normal", " ".join(sentences), ""))
        tables["split"].append((uid, split))
        for view, image in (("Frontal", frontal(rng, big_heart, effusion)), ("Lateral", lateral(rng))):
            path = save_png(folder / "images" / f"{uid}_{view}.png", image)
            tables["indiana_projections"].append((uid, path.name, view))
    for name, rows in tables.items():
        with (folder / f"{name}.csv").open("w", newline="") as file:
            csv.writer(file).writerows(rows)
    return folder


def with_fluid(chest, side):
    """The lower part of one lung, white as a large effusion makes it."""
    y, x = np.mgrid[0 : 1 : 1j * chest.shape[0], 0 : 1 : 1j * chest.shape[1]]
    outward = (0.5 - x) if side == "right" else (x - 0.5)
    cover = np.clip((y - 0.47 + 1.2 * outward**2) / 0.08, 0, 1) * np.clip(outward / 0.05, 0, 1)
    return chest + cover * (np.quantile(chest, 0.95) - chest).clip(0)
