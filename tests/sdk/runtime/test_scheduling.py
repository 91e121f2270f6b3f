import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from kgrrg_sdk.runtime import onnx_runtime, parallel
from kgrrg_sdk.runtime.batcher import Batcher
from kgrrg_sdk.runtime.parallel import batches_of, cpu_quotas, even_sizes, map_in_pairs, parallel_map
from peers import wait_for


def test_a_lone_call_runs_at_once_and_those_that_wait_go_together():
    batcher, batches, release = Batcher(workers=1, batch_size=3), [], threading.Event()

    def run(items, alone):
        batches.append((list(items), alone))
        assert release.wait(60)
        return [-item for item in items]

    with ThreadPoolExecutor(6) as pool:
        calls = [pool.submit(batcher.call, run, 0)]
        wait_for(lambda: batches)
        for item in range(1, 6):
            calls.append(pool.submit(batcher.call, run, item))
            wait_for(lambda count=item: len(batcher._waiting) == count)
        release.set()
    assert [call.result() for call in calls] == [0, -1, -2, -3, -4, -5]
    assert batches == [([0], True), ([1, 2, 3], False), ([4, 5], True)]


def test_no_more_batches_run_than_there_are_workers_and_a_fault_stays_in_its_batch():
    batcher, places = Batcher(workers=2, batch_size=1), threading.Semaphore(2)

    def run(items, alone):
        assert places.acquire(blocking=False)
        threading.Event().wait(0.001)
        places.release()
        return [1 / item for item in items]

    with ThreadPoolExecutor(12) as pool:
        calls = [pool.submit(batcher.call, run, item) for item in range(60)]
    assert isinstance(calls[0].exception(), ZeroDivisionError)
    assert [call.result() for call in calls[1:]] == [1 / item for item in range(1, 60)]


@pytest.mark.parametrize("workers", [1, 3])
def test_what_came_before_a_failing_source_is_still_done(workers):
    def source():
        yield from range(5)
        raise OSError("the archive went away")

    done = []
    with pytest.raises(OSError, match="went away"):
        done.extend(parallel_map(sum, batches_of(source(), 2), workers))
    assert done == [1, 5, 4]


@pytest.mark.parametrize(("most", "workers"), [(1, 1), (4, 1), (4, 2), (4, 3), (8, 8)])
def test_even_batches_hold_every_item_and_give_each_worker_its_share(most, workers):
    for count in range(1, 80):
        batches = list(batches_of(range(count), most, even_sizes(count, most, workers)))
        assert [item for batch in batches for item in batch] == list(range(count))
        assert max(map(len, batches)) <= most
        shares = [sum(map(len, batches[worker::workers])) for worker in range(workers)]
        assert max(shares) - min(shares) <= 1


def test_pairs_run_together_and_keep_their_order():
    both = threading.Barrier(2, timeout=60)

    def joined(letter, number):
        if number < 4:
            both.wait()
        return f"{letter}{number}"

    assert list(map_in_pairs(joined, "abcde", range(5))) == ["a0", "b1", "c2", "d3", "e4"]
    with pytest.raises(ZeroDivisionError):
        list(map_in_pairs(lambda number: 1 / number, [1, 0]))


def test_pairs_do_not_wait_for_a_helper_that_another_caller_has():
    taken, release = threading.Barrier(3, timeout=60), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(list, map_in_pairs(lambda _: (taken.wait(), release.wait(60))[1], "ab"))
        taken.wait()
        threads = set(map_in_pairs(lambda _: threading.current_thread(), "abcd"))
        release.set()
    assert (threads, other.result()) == ({threading.current_thread()}, [True, True])


def test_pairs_still_run_once_the_main_thread_has_ended():
    script = (
        "import threading; from kgrrg_sdk.runtime.parallel import map_in_pairs\n"
        "def late(): threading.main_thread().join(); print(*map_in_pairs(str.upper, 'abc'))\n"
        "threading.Thread(target=late).start()"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "A B C\n"


V1 = {"cpu.cfs_quota_us": "250000\n", "cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("groups", "files", "quotas"),
    [
        ("0::/\n", {"cpu.max": "200000 100000\n"}, {2}),
        ("0::/\n", {"cpu.max": "max 100000\n"}, set()),
        ("0::/pods/one\n", {"pods/cpu.max": "150000 50000\n", "pods/one/cpu.max": "max 100000\n"}, {3}),
        ("5:cpuset:/\n4:cpu,cpuacct:/docker/ab\n", {f"cpu,cpuacct/{name}": V1[name] for name in V1}, {2}),
        ("4:cpuacct,cpu:/job\n0::/job\n", {f"cpu/job/{name}": V1[name] for name in V1}, {2}),
        ("4:cpu:/\n", {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, set()),
    ],
)
def test_a_quota_is_found_in_either_version_of_control_groups(tmp_path, groups, files, quotas):
    for name, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{n}": files[n] for n in files}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert set(cpu_quotas(tmp_path)) == quotas


def test_a_quota_under_one_core_leaves_one_thread(monkeypatch):
    monkeypatch.setattr(parallel, "cpu_quotas", lambda root: [0])
    assert parallel.worker_count() == onnx_runtime._options(None, spin=True).intra_op_num_threads == 1


@pytest.mark.skipif(
    not hasattr(os, "sched_getaffinity") or os.cpu_count() < 2, reason="needs a CPU mask to narrow"
)
def test_no_thread_leaves_the_cpu_mask():
    script = """
import os
os.sched_setaffinity(0, mask := {min(os.sched_getaffinity(0))})
from kgrrg_sdk import Reporter
reporter = Reporter(device="cpu")
assert all(os.sched_getaffinity(int(task)) == mask for task in os.listdir("/proc/self/task"))
"""
    subprocess.run([sys.executable, "-c", script], check=True)
