"""Resuming, several processes, selection and curves."""

import csv
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import msgspec
import pytest
import torch
from PIL import Image

import tiny
from kgrrg.trainer.checkpoint import load_checkpoint
from kgrrg.trainer.config import CrossValidation
from kgrrg.trainer.data.formats import load_data
from kgrrg.trainer.data.iu import load_iu
from kgrrg.trainer.engine.loop import Epoch, Schedule, fit
from kgrrg.trainer.engine.workspace import Slot, Workspace
from kgrrg.trainer.pipeline import train

TRAIN = """
import sys, msgspec, pathlib
from kgrrg.trainer.config import Config
from kgrrg.trainer.data.iu import load_iu
from kgrrg.trainer.engine.hardware import accelerator
from kgrrg.trainer.pipeline import train
data, output, config = sys.argv[1:]
train(load_iu(pathlib.Path(data)), pathlib.Path(output), msgspec.json.decode(config, type=Config))
print("processes:", accelerator().num_processes)
accelerator().end_training()
"""


def test_an_interrupted_run_resumes_to_the_same_checkpoint(tiny_data, tiny_config, tmp_path, monkeypatch):
    data = [load_iu(tiny_data), load_data(tiny.write_signs_table(tmp_path, 12))]
    config = replace(tiny.quick(tiny_config), cross_validation=CrossValidation(folds=2, epochs=2))
    train(data, tmp_path / "unbroken", config)
    saves, real = [], Slot.save

    def save_then_stop(slot, tensors):
        real(slot, tensors)
        saves.append(slot.path.name.rpartition("-")[0])
        if saves.count(saves[-1]) == 1 and saves[-1] in ("fold-2", "vision", "decoder"):
            raise KeyboardInterrupt

    monkeypatch.setattr(Slot, "save", save_then_stop)
    for _ in range(3):
        with pytest.raises(KeyboardInterrupt):
            train(data, tmp_path / "resumed", config)
    train(data, tmp_path / "resumed", config)
    assert saves.count("fold-2") == saves.count("vision") == saves.count("decoder") == 2  # no epoch ran twice
    assert load_checkpoint(tmp_path / "resumed").hash == load_checkpoint(tmp_path / "unbroken").hash
    assert not list(tmp_path.glob("*.work"))
    # Half of the 48 training and 16 validation studies, since all are held out from some encoder.
    checkpoint = load_checkpoint(tmp_path / "resumed")
    labels = {label.name: label for label in checkpoint.record.description.findings.labels}
    assert [labels[name].positives for name in ("cardiomegaly", "sign_y", "sign_a")] == [32, 6, 0]
    assert len(checkpoint.knowledge.index.study_ids) == 48  # only those with a report

    resumed, unbroken = (tmp_path / f"{name}.curves" / "decoder.csv" for name in ("resumed", "unbroken"))
    assert sorted(resumed.read_text().splitlines()) == sorted(unbroken.read_text().splitlines())
    points = [row["epoch"] for row in csv.DictReader(resumed.open()) if row["curve"].startswith("validation")]
    assert points == ["1.0", "2.0"]
    assert Image.open(resumed.with_suffix(".png")).width > 400


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_two_processes_make_the_updates_of_one(tiny_data, tiny_config, tmp_path):
    config = replace(tiny.quick(tiny_config), batches_a_step=2)
    config = replace(config, decoder_training=replace(config.decoder_training, end_to_end=True))
    (script := tmp_path / "train.py").write_text(TRAIN)
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    launcher += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    variables = os.environ | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"}
    for count, prefix in ((1, []), (2, launcher)):
        arguments = [script, tiny_data, tmp_path / str(count), msgspec.json.encode(config).decode()]
        done = subprocess.run(
            [sys.executable, *prefix, *arguments], env=variables, capture_output=True, text=True, timeout=600
        )
        assert f"processes: {count}" in done.stdout, done.stderr[-3000:]
    one, two = (load_checkpoint(tmp_path / name).model.state_dict() for name in "12")
    torch.testing.assert_close(two, one, rtol=0, atol=0)


def fit_a_line(folder: Path, **settings):
    model, weights, scores = torch.nn.Linear(1, 1, bias=False), [], iter([0.1, 0.5, 0.3])
    model.weight.data.fill_(1)

    def validate():
        weights.append(model.weight.item())
        return {"score": next(scores)}

    schedule = Schedule("line", 0, 3, 0.1, 0, **settings)
    fit(
        model,
        schedule,
        Workspace(folder).slot("line"),
        folder,
        lambda _: Epoch([1], float),
        lambda x: model.weight.sum() * x,
        validate,
    )
    return model.weight.item(), weights


def test_the_papers_adam_keeps_its_rate_and_the_best_epoch_is_kept(tmp_path):
    kept, by_epoch = fit_a_line(tmp_path, optimiser="adam", keep_best="score")
    assert by_epoch == pytest.approx([0.9, 0.8, 0.7])
    assert kept == by_epoch[1]
    assert fit_a_line(tmp_path, optimiser="adam", keep_best="score") == (kept, [])


def test_workers_load_the_batches_that_the_process_itself_would(tmp_path):
    def batches_seen(workers):
        model, seen, slot = torch.nn.Linear(1, 1), [], Workspace(tmp_path).slot("noise", workers)

        def loss_of(batch):
            seen.append((batch.item(), torch.rand(()).item()))
            return model(batch).sum()

        fit(
            model,
            Schedule("noise", 0, 1, 0.1, 0),
            slot,
            tmp_path,
            lambda _: Epoch([1] * 4, torch.rand, workers),
            loss_of,
        )
        return seen

    assert (alone := batches_seen(0)) == batches_seen(2)
    assert len({number for pair in alone for number in pair}) == 8


def test_rows_come_back_from_the_disk_and_half_a_file_is_never_used(tmp_path):
    slot, rows = Workspace(tmp_path).slot("rows"), torch.arange(30.0).view(5, 2, 3)

    def killed():
        yield {"x": rows[:2]}
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        slot.cached_rows(5, killed())
    stored = slot.cached_rows(5, ({"x": part} for part in rows.split(2)))["x"]
    assert torch.equal(stored.take([4, 0, 4]), rows[[4, 0, 4]])
