import copy
import importlib.util
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from PIL import Image

from dicom_files import real_chest_at_half_size
from kgrrg_sdk import Reporter
from kgrrg_sdk.imaging.reading import read_image
from machine import program
from phantoms import write_data_set

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# These go first, so that no worker is left alone with them at the end.
LONG_FILES = ("test_installs", "test_training_loop")

os.environ["KGRRG_STRICT_ENGINES"] = "1"

if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a costly fixture go to one worker, so that it is made once."""
    items.sort(key=lambda item: item.path.stem not in LONG_FILES)
    for item in items:
        costly = ("tiny_checkpoint", "fp16_bundle", "paper_run", "browser")
        if shared := [name for name in costly if name in item.fixturenames]:
            assert len(shared) == 1, f"{item.name} would make a second worker build one of {shared}"
            item.add_marker(pytest.mark.xdist_group(shared[0]))


@pytest.fixture(scope="session")
def shared():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the development data in ../shared/data, which cannot be redistributed")
    return folder


@pytest.fixture(scope="session")
def reporter():
    with Reporter() as default:
        yield default


@pytest.fixture(scope="session")
def chest():
    """A real frontal radiograph, with values in [0, 1]."""
    image = np.asarray(
        Image.fromarray(read_image(real_chest_at_half_size())).resize((352, 384), Image.Resampling.BOX)
    )
    return (image - image.min()) / np.ptp(image)


@pytest.fixture(scope="session")
def tiny_data(tmp_path_factory):
    return write_data_set(tmp_path_factory.mktemp("data") / "iu")


@pytest.fixture(scope="session")
def tiny_config(tmp_path_factory):
    import tiny

    return tiny.config(tiny.save_bert(tmp_path_factory.mktemp("bert")))


@pytest.fixture(scope="session")
def traced_once():
    """Tracing is most of an export, and gives the same graph for the same weights at every precision."""
    from kgrrg.export import bundle

    real, graphs = bundle.to_onnx, {}

    def to_onnx(spec, inputs):
        key = spec.name, hash(tuple(part.numpy().tobytes() for part in spec.module.state_dict().values()))
        if key not in graphs:
            graphs[key] = real(spec, inputs)
        return copy.deepcopy(graphs[key])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bundle, "to_onnx", to_onnx)
        yield


@pytest.fixture(scope="session")
def tiny_checkpoint(tiny_data, tiny_config, tmp_path_factory, traced_once):
    from kgrrg.trainer.data.iu import load_iu
    from kgrrg.trainer.pipeline import train

    folder = tmp_path_factory.mktemp("tiny") / "checkpoint"
    train(load_iu(tiny_data), folder, tiny_config)
    return folder


@pytest.fixture(scope="session")
def tiny_bundle(tiny_checkpoint):
    """In fp32, with the knowledge encoder."""
    from kgrrg.export.bundle import export_bundle

    export_bundle(tiny_checkpoint, tiny_checkpoint.parent / "bundle", "fp32")
    return tiny_checkpoint.parent / "bundle"


@pytest.fixture(scope="session")
def fp16_bundle(tmp_path_factory):
    """The default model, with engines wherever TensorRT is installed."""
    from kgrrg.export.without_torch import export_packaged

    folder = tmp_path_factory.mktemp("fp16") / "bundle"
    engines = "required" if importlib.util.find_spec("tensorrt_rtx") else "if_possible"
    export_packaged(folder, False, None, engines)
    return folder


@pytest.fixture(scope="session", autouse=True)
def own_user_folders(tmp_path_factory):
    """So that the tests neither find nor change the user's exports and engines."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("XDG_DATA_HOME", "XDG_CACHE_HOME"):
            patch.setenv(name, str(tmp_path_factory.mktemp("user")))
        yield


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        yield context.new_page()


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    """Self-signed, for 127.0.0.1, each in one file with its key."""
    folder = tmp_path_factory.mktemp("tls")
    for name in ("ours", "theirs", "stranger"):
        request = f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name}".split()
        made = subprocess.run(
            [program("openssl"), *request, "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", "-"],
            capture_output=True,
            check=True,
        )
        (folder / name).write_bytes(made.stdout)
    return folder
