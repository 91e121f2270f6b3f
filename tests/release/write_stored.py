"""Write the tiny checkpoint, bundle and spool that later releases must open.

Run it with the release to be kept on the import path: `python write_stored.py FOLDER`. It makes
`FOLDER/stored.tar.xz` from made-up data, with that release's own results in `expected.json`.
"""

import contextlib
import json
import sys
import tarfile
import tempfile
from dataclasses import asdict, replace
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "support"))

import numpy as np
import torch

import tiny
from commands import succeed
from dicom_files import make_dataset, twelve_bit
from kgrrg.trainer import checkpoint
from kgrrg.trainer.config import DecoderConfig
from kgrrg.trainer.data.formats import load_data
from kgrrg.trainer.pipeline import train
from kgrrg_sdk import Reporter
from kgrrg_sdk.formats import to_json
from kgrrg_sdk.services import Node, NodeSettings, Peer, spooled_studies
from peers import Pacs, send, wait_for
from phantoms import frontal, lateral, save_png, write_data_set

KEPT = ("checkpoint", "bundle", "spool", "images", "expected.json", "outputs.npz")
INDEXED_REPORT = "The heart is enlarged. There is a right pleural effusion. A surgical clip is seen."


def coarsely(tensor):
    """Weights of few levels, which pack to a third of their size."""
    rounded = (tensor * 64).round() / 64 if tensor.ndim in (2, 4) and tensor.numel() > 2000 else tensor
    return rounded.half() if tensor.ndim > 1 else tensor


def write_model(rng):
    config = tiny.config(tiny.save_bert(Path("bert")))
    config = replace(
        config,
        decoder=DecoderConfig(width=32, layers=2, heads=2, feed_forward=32),
        decoder_training=replace(config.decoder_training, epochs=40),
        gate_training=replace(config.gate_training, epochs=4, prototypes=12, distance_margin=2),
    )
    checkpoint._as_stored = coarsely
    train(load_data(write_data_set(Path("data"))), Path("checkpoint"), config)
    succeed("export", "checkpoint", "--output", "bundle")

    Path("images").mkdir()
    for number in range(4):
        save_png(Path(f"images/frontal{number}.png"), frontal(rng, bool(number & 1), bool(number & 2)))
    save_png(Path("images/lateral.png"), lateral(rng))
    Path("site.csv").write_text(f"study,image,view,report\nadded,images/frontal3.png,PA,{INDEXED_REPORT}\n")
    succeed("index", "site.csv", "--model", "bundle", "--output", "bundle", "--with-text")


@torch.no_grad()
def write_outputs(rng):
    stored = checkpoint.load_checkpoint(Path("checkpoint"))
    model = stored.model
    pixels = torch.tensor(rng.integers(-8, 8, (1, 2, 64, 64)) / 4, dtype=torch.float32)
    seen = model.vision(pixels)
    inputs = {
        "entity_vectors": torch.tensor(stored.knowledge.entity_vectors[None, :3], dtype=torch.float32),
        "entity_bias": torch.zeros(1, 3),
        "findings": (torch.arange(14)[None] % 3 == 0).long(),
    }
    tokens = torch.arange(8)[None]
    log_probs = model.decoder(tokens, model.fusion(seen.tokens, *inputs.values())).log_softmax(-1)
    tensors = inputs | {"pixels": pixels, "tokens": tokens, "log_probs": log_probs}
    tensors |= dict(zip(("visual_tokens", "logits", "embedding", "maps"), seen, strict=True))
    tensors["inspection"] = model.inspector.probabilities(pixels[0])
    np.savez("outputs.npz", **{name: tensor.numpy() for name, tensor in tensors.items()})


def write_spool(reporter, rng):
    """Studies 1.1 to 1.4: delivered, refused, drafted while the PACS was down, and not yet drafted."""
    pacs = Pacs()

    def node(quiet):
        settings = {"spool": Path("spool"), "port": 0, "send": Peer.parse(pacs.address)}
        return Node(reporter, NodeSettings(**settings, quiet_seconds=quiet))

    def image(study, values, **tags):
        return make_dataset(twelve_bit(values), StudyInstanceUID=study, **tags)

    with pacs, node(0.1) as running:
        send(running.port, image("1.1", frontal(rng)), image("1.2", frontal(rng), Modality="CT"))
        wait_for(lambda: running.counts()["waiting"] == running.counts()["undelivered"] == 0)
    with node(0.1) as running:
        send(running.port, image("1.3", frontal(rng, big_heart=True)))
        wait_for(lambda: running.counts()["undelivered"])
    waiting = [image("1.4", frontal(rng, effusion=True)), image("1.4", lateral(rng))]
    with node(3600) as running:
        send(running.port, *waiting)
    listed = [asdict(study) for study in spooled_studies(Path("spool"))]
    return {"spool": listed, "waiting_text": reporter.generate(waiting).text}


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def main(folder):
    rng = np.random.default_rng(1)
    with tempfile.TemporaryDirectory() as work, contextlib.chdir(work):  # so that no path is stored
        write_model(rng)
        write_outputs(rng)
        reporter = Reporter("bundle", "cpu")
        studies = [[f"images/frontal{number}.png"] for number in range(4)]
        studies.append(["images/frontal1.png", "images/lateral.png"])
        expected = {"drafts": [json.loads(to_json(reporter.generate(study))) for study in studies]}
        expected["graph"] = succeed("graph", "--model", "bundle").stdout
        expected |= write_spool(reporter, rng)
        Path("expected.json").write_text(json.dumps(expected, indent=1))
        with tarfile.open(folder / "stored.tar.xz", "w:xz", preset=9) as archive:
            for name in KEPT:
                archive.add(name, filter=anonymous)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
