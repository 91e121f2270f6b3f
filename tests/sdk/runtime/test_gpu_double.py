"""The GPU backends on a stand-in for the device, with real graphs and real TensorRT for RTX engines."""

import gc
import inspect
import json
import logging
import shutil
import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import onnx
import pytest

pytest.importorskip("tensorrt_rtx", reason="TensorRT for RTX has no wheel for this platform")

from fastapi.testclient import TestClient

from commands import run
from dicom_files import make_dataset, twelve_bit
from gpu_double import CudaSession, Driver, TensorRt, Violation, libraries
from gpu_double.driver import OUT_OF_MEMORY
from kgrrg_sdk import DeviceError, DeviceLostError, DeviceMemoryError, Reporter, find_studies
from kgrrg_sdk.bundle.contents import Bundle
from kgrrg_sdk.console.doctor import examine
from kgrrg_sdk.runtime import choice, onnx_runtime
from kgrrg_sdk.runtime.gpu import driver as sdk_driver
from kgrrg_sdk.runtime.gpu import engines, program, tensorrt_executor
from kgrrg_sdk.services import Node, NodeSettings, create_app
from kgrrg_sdk.services.running import run_services
from machine import has_gpu
from parity import DRAFTING_GRAPHS
from peers import free_port, send, wait_for

pytestmark = pytest.mark.skipif(has_gpu(), reason="the double's calls would reach the real driver")

both_devices = pytest.mark.parametrize("device", ["tensorrt", "cuda"])


@pytest.fixture
def bare_gpu(monkeypatch, tmp_path):
    """A machine with a GPU and both libraries."""
    driver = Driver()
    real_session = onnx_runtime.Session

    def session(graph, options, providers, enable_fallback):
        kind = real_session if providers == ["CPUExecutionProvider"] else partial(CudaSession, driver)
        return kind(graph, options, providers=providers, enable_fallback=enable_fallback)

    monkeypatch.setattr(sdk_driver, "load_bindings", lambda: driver)
    for module in (engines, tensorrt_executor):
        monkeypatch.setattr(module, "load_tensorrt", lambda: driver.tensorrt)
    monkeypatch.setattr(engines, "user_cache_path", lambda *_, **__: tmp_path / "cache")
    monkeypatch.setattr(onnx_runtime, "Session", session)
    monkeypatch.setattr(
        onnx_runtime.onnxruntime, "get_available_providers", lambda: [onnx_runtime.CUDA_PROVIDER]
    )
    monkeypatch.setattr(logging.getLogger("kgrrg_sdk"), "propagate", True)
    return driver


@pytest.fixture
def gpu(bare_gpu, monkeypatch, fp16_bundle):
    """With the default model's fp16 export."""
    bare_gpu.tensorrt = TensorRt(bare_gpu, Bundle(fp16_bundle))
    monkeypatch.setattr(choice, "exported_default", lambda precision: fp16_bundle)
    return bare_gpu


def said(report):
    return report.text, report.findings, report.evidence, report.warnings


@both_devices
def test_a_gpu_drafts_what_the_cpu_does(gpu, device, fp16_bundle, chest):
    on_gpu, on_cpu = Reporter(device=device), Reporter(fp16_bundle, "cpu", threads=1)
    assert (on_gpu.device, on_gpu.bundle_hash) == (device, on_cpu.bundle_hash)
    studies = [chest, chest[20:, 30:], [chest, chest[9:], chest[:, 9:]]]
    for study, beam in zip(studies, (1, 3, 10), strict=True):
        assert said(on_gpu.generate(study, beam=beam)) == said(on_cpu.generate(study, beam=beam))


@both_devices
def test_two_views_and_a_plain_wide_beam_give_the_cpus_tokens(bare_gpu, device, tiny_data, tiny_bundle):
    from kgrrg.trainer.data.iu import load_iu
    from parity import drafts

    bundle = Bundle(tiny_bundle)
    bare_gpu.tensorrt = TensorRt(bare_gpu, bundle)
    studies = [study.views[: 1 + row % 2] for row, study in enumerate(load_iu(tiny_data).split("val")[:4])]
    on_gpu, on_cpu = (choice.choose_device(tiny_bundle, name, 1).backend for name in (device, "cpu"))
    for speculate in (False, True):
        assert drafts(on_gpu, bundle, studies, 10, speculate) == drafts(
            on_cpu, bundle, studies, 10, speculate
        )


def test_standard_tensorrt_takes_the_same_path(gpu, fp16_bundle, chest, tmp_path):
    gpu.tensorrt = TensorRt(gpu, bundle := Bundle(fp16_bundle), name="tensorrt")
    store = engines.EngineStore.for_gpu(sdk_driver.find_gpu())
    engines.cache_folder().mkdir(parents=True)
    for graph in DRAFTING_GRAPHS:
        shutil.copy(
            next(fp16_bundle.glob(f"{graph}.*.engine")),
            engines.cache_folder() / store.file_name(bundle, graph),
        )
    assert Reporter(device="tensorrt").generate(chest).text == Reporter(device="cpu").generate(chest).text
    assert "cuGraphLaunch" in gpu.calls


def test_a_step_is_one_cuda_graph_that_moves_only_tokens_their_mask_and_top_scores(gpu, fp16_bundle):
    from kgrrg_sdk.runtime.interface import MOST_ROWS, ROW_INPUTS, TOP_K, FusionInput, Rows
    from kgrrg_sdk.runtime.self_check import stored_check

    backend, bundle, _ = choice.choose_device(None, "tensorrt", None)
    check = stored_check(bundle)
    study = FusionInput(
        check["vision.visual_tokens"], check["entity_vectors"], check["entity_bias"], check["findings"]
    )
    gpu.calls.clear()
    with backend.decoding([study]) as session:
        assert not [call for call in gpu.calls if "Alloc" in call]
        session.step({0: Rows([0], [0], [0], [0], [0], [None])})
        gpu.calls.clear()
        gpu.bus_bytes = 0
        session.step({0: Rows([0], [0], [0], [0], [0], [None])})
        assert gpu.calls == ["cuGraphLaunch", "cuStreamSynchronize"]
    assert gpu.bus_bytes == MOST_ROWS * (
        8 * len(ROW_INPUTS) + 4 * len(bundle.model.vocabulary) + TOP_K * (8 + 4)
    )


def test_a_batch_takes_one_launch_of_each_graph_and_gives_a_loops_drafts(gpu, chest):
    reporter, studies = Reporter(device="tensorrt"), [chest[8 * shift :] for shift in range(3)]
    launches, alone = [], []
    for study in studies:
        gpu.calls.clear()
        alone.append(reporter.generate(study).text)
        launches.append(gpu.calls.count("cuGraphLaunch"))
    gpu.calls.clear()
    assert [outcome.report.text for outcome in reporter.generate_all(studies, batch_size=3)] == alone
    assert gpu.calls.count("cuGraphLaunch") == max(launches)


def test_threads_share_one_gpu(gpu, chest):
    reporter, studies = Reporter(device="tensorrt"), [chest[8 * shift :] for shift in range(3)]
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(reporter.generate, studies)) == list(map(reporter.generate, studies))


@both_devices
def test_closing_frees_everything(gpu, device):
    with Reporter(device=device):
        assert gpu.device_memory
    gc.collect()
    assert gpu.device_memory == gpu.pinned == gpu.streams == gpu.graphs == {}


def test_too_little_memory_at_the_start_is_typed_and_leaks_nothing(gpu):
    gpu.free_bytes = 11_000_000
    with pytest.raises(DeviceMemoryError):
        Reporter(device="tensorrt")
    reporter = Reporter()
    assert (reporter.device, "out of memory" in reporter.device_reason) == ("cpu", True)
    assert (gpu.free_bytes, gpu.pinned, gpu.streams) == (11_000_000, {}, {})


def test_tensorrt_tells_of_memory_through_its_log(gpu):
    gpu.tensorrt.fail_next["create_execution_context"] = (
        "Error Code 2: OutOfMemory (Requested size was 1 GiB)"
    )
    with pytest.raises(DeviceMemoryError, match="Requested size"):
        Reporter(device="tensorrt")


@pytest.mark.parametrize(
    ("device", "call", "fault"),
    [
        ("tensorrt", "cuGraphLaunch", OUT_OF_MEMORY),
        ("cuda", "cuMemsetD8Async", OUT_OF_MEMORY),
        ("cuda", "run_with_iobinding", "BFCArena::AllocateRawInternal Failed to allocate memory"),
    ],
)
def test_a_reporter_outlives_running_out_of_memory(gpu, chest, device, call, fault, tmp_path):
    from dicom_files import save_dicom

    reporter, path = Reporter(device=device), save_dicom(tmp_path / "a.dcm", chest)
    before = reporter.generate(path)
    gpu.fail_next[call] = fault
    with pytest.raises(DeviceMemoryError):
        reporter.generate(path)
    gpu.fail_next[call] = fault
    (outcome,) = reporter.generate_all(find_studies(path))
    assert (outcome.status, "out of memory" in outcome.reason) == ("error", True)
    assert reporter.generate(path) == before


@pytest.mark.parametrize("graph", DRAFTING_GRAPHS)
def test_a_wrong_engine_fails_the_self_check_and_auto_says_so(gpu, graph):
    def with_wrong_weights(name):
        model = onnx.load_from_string(gpu.tensorrt.bundle.graph(name))
        for weight in [t for t in model.graph.initializer if len(t.dims) > 1][-3:] if name == graph else []:
            weight.CopyFrom(
                onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weight)[::-1], weight.name)
            )
        return model.SerializeToString()

    gpu.tensorrt.graph_of = with_wrong_weights
    reporter = Reporter()
    assert reporter.device == "cuda"
    assert "not tensorrt, since the self-check failed" in reporter.device_reason


def test_the_self_check_sees_a_cache_that_is_not_carried_over(gpu, monkeypatch):
    monkeypatch.setattr(sdk_driver.Cuda, "copy", lambda *arguments: None)
    with pytest.raises(DeviceError, match="the decoder differs"):
        Reporter(device="tensorrt")


def test_the_double_sees_a_missing_wait(gpu, monkeypatch):
    monkeypatch.setattr(sdk_driver.Cuda, "synchronise", lambda self: None)
    with pytest.raises(Violation, match="would not wait"):
        Reporter(device="cuda")


def test_the_double_sees_a_misplaced_tensor(gpu, monkeypatch):
    monkeypatch.setattr(program, "_ALIGNMENT", 8)
    with pytest.raises(Violation, match="not aligned"):
        Reporter(device="tensorrt")


def test_the_double_has_the_real_bindings_check_each_call(gpu):
    for arguments in (("not an address", 0, 8, 0), (1, 0, 8)):
        with pytest.raises(Violation, match="real bindings refuse"):
            gpu.cuMemsetD8Async(*arguments)


def test_the_double_has_only_what_the_installed_libraries_have():
    for name, real in vars(libraries.REAL_CLASSES).items():
        for member, value in vars(getattr(libraries, name)).items():
            if member.startswith("_"):
                continue
            assert hasattr(real, member), (name, member)
            if inspect.isfunction(value) and inspect.isfunction(getattr(real, member)):
                ours, theirs = (list(inspect.signature(f).parameters) for f in (value, getattr(real, member)))
                assert ours == theirs[: len(ours)], (name, member)
    assert hasattr(libraries.REAL_CLASSES.IExecutionContext, "is_stream_capturable")


def test_an_engine_that_cannot_be_captured_still_runs_and_says_so(gpu, caplog):
    gpu.tensorrt.capturable = False
    assert Reporter().device == "tensorrt"
    assert "runs more slowly" in caplog.text
    assert "cuGraphLaunch" not in gpu.calls


def test_onnx_runtimes_silent_fall_to_the_cpu_is_an_error(gpu, monkeypatch):
    monkeypatch.setattr(CudaSession, "get_providers", lambda self: ["CPUExecutionProvider"])
    with pytest.raises(DeviceError, match="cannot load CUDA or cuDNN"):
        Reporter(device="cuda")


def test_stale_and_damaged_engines_are_rebuilt_once_with_a_message(gpu, caplog):
    gpu.tensorrt.__version__ = "1.8.0"
    checks = {check.name: check for check in examine()}
    assert f"{len(DRAFTING_GRAPHS)} are stale" in checks["engines"].detail
    assert checks["tensorrt"].status == checks["cuda"].status == checks["driver"].status == "ok"
    assert caplog.text.count("is for another TensorRT version or GPU") == len(DRAFTING_GRAPHS)
    built = sorted(engines.cache_folder().iterdir())
    assert [path.name.split(".", 2)[2] for path in built] == [
        "tensorrt_rtx-1-8-0.nvidia-rtx-a4000-sm86-linux-x86_64.engine"
    ] * len(DRAFTING_GRAPHS)

    times, _ = [path.stat().st_mtime_ns for path in built], built[0].write_bytes(b"cut short")
    caplog.clear()
    assert Reporter().device == "tensorrt"
    assert f"could not load {built[0].name}" in caplog.text
    assert [p for p, time in zip(built, times, strict=True) if p.stat().st_mtime_ns != time] == built[:1]

    gpu.name = b"NVIDIA RTX 6000 Ada"
    store = engines.EngineStore.for_gpu(sdk_driver.find_gpu())
    assert not store.find(gpu.tensorrt.bundle, "vision")
    assert built[-1].name in store.stale(gpu.tensorrt.bundle, "vision")


def test_a_gpu_makes_the_packaged_models_bundle_itself_and_its_hash_still_holds(
    bare_gpu, monkeypatch, tmp_path, reporter, chest
):
    monkeypatch.setattr(choice, "exported_default", lambda precision: tmp_path / "data" / "fp16")
    on_gpu = Reporter(device="cuda", expect_hash=reporter.bundle_hash)
    assert on_gpu.generate(chest).text == reporter.generate(chest).text
    assert Bundle(tmp_path / "data" / "fp16").manifest.precision == "fp16"
    with pytest.raises(DeviceError, match="is int8"):
        Reporter(choice.DEFAULT_BUNDLE, "cuda")


def test_the_command_says_which_device_and_why(gpu):
    from dicom_files import REAL_CHEST

    result = run("generate", REAL_CHEST, "--format", "json")
    assert json.loads(result.stdout)["device"] == "tensorrt"
    assert "device: tensorrt (NVIDIA RTX A4000 passed the self-check" in result.stderr


def test_a_study_costs_one_launch_of_each_graph_and_few_steps(gpu, chest):
    reporter = Reporter(device="tensorrt")
    gpu.calls.clear()
    reporter.generate(chest)
    calls = Counter(call for call in gpu.calls if not call.startswith("cuCtx"))
    steps = calls["cuGraphLaunch"] - (len(DRAFTING_GRAPHS) - 1)
    assert calls == {"cuGraphLaunch": 5 + steps, "cuStreamSynchronize": 4 + steps}
    assert 1 <= steps <= 4


def test_compiled_kernels_are_kept_for_the_next_start(gpu):
    compiled = []
    for start in range(3):
        Reporter(device="tensorrt")
        compiled.append(gpu.tensorrt.compilations)
        if start == 1:
            next(engines.cache_folder().with_name("kernels").iterdir()).write_bytes(b"from another driver")
    assert compiled == [len(DRAFTING_GRAPHS), len(DRAFTING_GRAPHS), len(DRAFTING_GRAPHS) + 1]


def test_the_memory_that_is_taken_of_the_card_is_told(gpu):
    free, reporter = gpu.free_bytes, Reporter(device="tensorrt")
    assert f"about {(free - gpu.free_bytes) / 1e6:.0f} MB of its memory" in reporter.device_reason


def test_nodes_left_on_the_cpu_are_named(gpu):
    assert "leaves 1 node(s) of decoder_step on the CPU (TopK)" in Reporter(device="cuda").device_reason


def test_onnx_runtime_says_where_its_nodes_are(fp16_bundle, monkeypatch):
    monkeypatch.setattr(
        onnx_runtime,
        "Session",
        lambda graph, options, **_: onnx_runtime.onnxruntime.InferenceSession(graph, options),
    )
    with pytest.raises(DeviceError, match="cannot load CUDA"):
        onnx_runtime.cuda_session(graph := Bundle(fp16_bundle).graph("orientation"))
    monkeypatch.setattr(
        onnx_runtime.onnxruntime.InferenceSession, "get_providers", lambda _: [onnx_runtime.CUDA_PROVIDER]
    )
    assert "Cast" in onnx_runtime.operators_on_cpu(onnx_runtime.cuda_session(graph))


def test_a_card_that_is_too_old_is_named(gpu):
    gpu.name, gpu.capability = b"Quadro P2000", {"MAJOR": 6, "MINOR": 1}
    (fault,) = [check.detail for check in examine() if check.status == "fault"]
    assert "Quadro P2000 is too old: it has compute capability 6.1" in fault
    with pytest.raises(DeviceError, match="too old"):
        Reporter(device="tensorrt")


def test_a_lost_gpu_stops_the_services_and_loses_no_study(gpu, chest, tmp_path, reporter):
    on_gpu, settings = (
        Reporter(device="tensorrt"),
        NodeSettings(spool=tmp_path, port=free_port(), quiet_seconds=0),
    )
    client, image = (
        TestClient(create_app(on_gpu), "http://localhost", client=("127.0.0.1", 1)),
        make_dataset(twelve_bit(chest)),
    )
    assert client.get("/health").status_code == 200
    gpu.lost = True
    with ThreadPoolExecutor(1) as pool, pytest.MonkeyPatch.context() as patch:
        patch.setattr(signal, "signal", lambda *_: None)
        running = pool.submit(run_services, on_gpu, settings, None)
        wait_for(lambda: send(settings.port, image) == [0])
        assert isinstance(running.exception(60), DeviceLostError)
    answer = client.get("/health")
    assert (answer.status_code, "ILLEGAL_ADDRESS" in answer.json()["reason"]) == (503, True)
    with Node(reporter, settings):
        wait_for(lambda: list(tmp_path.glob("drafts/*.dcm")))


def test_an_engine_for_any_card_is_for_one_system(gpu, fp16_bundle, monkeypatch):
    store, bundle = engines.EngineStore.for_gpu(sdk_driver.find_gpu()), Bundle(fp16_bundle)
    assert store.find(bundle, "vision")
    monkeypatch.setattr(engines, "sys", SimpleNamespace(platform="win32"))
    assert (store.find(bundle, "vision"), len(store.stale(bundle, "vision"))) == ([], 2)


@pytest.mark.parametrize(
    ("capability", "driver", "cure"),
    [(9, 13000, r"kgrrg\[tensorrt\]"), (10, 13000, r"kgrrg\[tensorrt\]"), (8, 12080, "580")],
)
def test_a_card_or_driver_that_tensorrt_for_rtx_does_not_serve_gets_its_cure(gpu, capability, driver, cure):
    gpu.capability, gpu.version = {"MAJOR": capability, "MINOR": 0}, driver
    with pytest.raises(DeviceError, match=cure):
        Reporter(device="tensorrt")


def test_engines_are_built_before_this_process_opens_the_card(gpu, monkeypatch):
    """A card in exclusive mode admits one process at a time."""
    gpu.tensorrt.__version__, opened = "1.8.0", []

    def build(store, bundle, graph, folder):
        opened.append("cuDevicePrimaryCtxRetain" in gpu.calls)
        folder.mkdir(parents=True, exist_ok=True)
        return shutil.copy(
            next(bundle.stored.path.glob(f"{graph}.*.engine")), folder / store.file_name(bundle, graph)
        )

    monkeypatch.setattr(engines.EngineStore, "build", build)
    Reporter(device="tensorrt")
    assert (opened, "cuDevicePrimaryCtxRetain" in gpu.calls) == ([False] * len(DRAFTING_GRAPHS), True)


def test_turing_takes_its_own_engines_and_no_other_card_does(gpu, fp16_bundle):
    for capability, families in ((75, ["turing"]), (86, ["later"])):
        store = engines.EngineStore.for_gpu(sdk_driver.Gpu("card", capability, (13, 0)))
        assert [
            path.name.split(".")[3].split("-")[0] for path in store.find(Bundle(fp16_bundle), "vision")
        ] == families


def test_a_missing_cudnn_gets_its_cure(gpu):
    gpu.fail_next["run_with_iobinding"] = (
        "NOT_IMPLEMENTED : cuDNN is unavailable or disabled for CUDA Execution Provider"
    )
    with pytest.raises(DeviceError, match=r"cannot load cuDNN; run: .*\[cuda,cudnn\]"):
        Reporter(device="cuda")
