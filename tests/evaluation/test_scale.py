"""Eight simulated devices, and two real processes over loopback."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import chex
import pytest

import sva_jax as sva
from tests import toys
from tests.on_devices import GRID, TRAINING

pytestmark = pytest.mark.slow


def python(*arguments, devices=1, stderr=None, **variables):
    environment = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    environment |= {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    environment |= {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1", **variables}
    command, root = [sys.executable, *map(str, arguments)], Path(__file__).parents[2]
    return subprocess.Popen(command, env=environment, cwd=root, stderr=stderr, text=True)


def start(devices, *arguments):
    return python("-m", "tests.on_devices", *arguments, devices=devices)


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return f"127.0.0.1:{free.getsockname()[1]}"


def exit_codes(*processes):
    try:
        return [process.wait(timeout=300) for process in processes]
    finally:
        for process in processes:
            process.kill()


@pytest.fixture(scope="module")
def one_device(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scale")
    videos, models = (
        toys.video_folder(folder / "videos", 13),
        {"toy": toys.reads_videos(toys.perceptron())},
    )
    return videos, toys.records(
        sva.evaluate(out=folder / "run", data=videos, classifiers=models, **GRID)
    )


def assert_agree(actual, expected):
    assert len(actual) == len(expected) == 13 * 4
    for ours, theirs in zip(actual, expected, strict=True):
        assert ours == {name: pytest.approx(value, abs=1e-3) for name, value in theirs.items()}


def test_sharded_arrays_stay_sharded_with_no_traffic():
    assert exit_codes(start(8, "sharded_arrays")) == [0]


def test_killed_on_eight_devices_and_resumed_on_three(one_device, tmp_path):
    videos, expected = one_device
    assert exit_codes(start(8, "evaluate", videos, tmp_path, 1)) == [-signal.SIGKILL]
    assert len(toys.records(tmp_path)) == 8 * 2
    assert exit_codes(start(3, "evaluate", videos, tmp_path)) == [0]
    assert_agree(toys.records(tmp_path), expected)


@pytest.mark.exhaustive
def test_two_hosts_without_a_shared_disk_finish_a_killed_run(one_device, tmp_path):
    (videos, expected), folders = one_device, [tmp_path / "0", tmp_path / "1"]
    assert exit_codes(start(2, "evaluate", videos, folders[0], 12)) == [-signal.SIGKILL]
    address = free_address()
    hosts = [start(2, "evaluate", videos, folders[host], "inf", address, host) for host in (0, 1)]
    assert exit_codes(*hosts) == [0, 0]
    assert len({record["video"] for record in toys.records(folders[1])}) == 5  # of the 11 left
    assert_agree(toys.records(*folders), expected)
    assert not sva.write_report(*folders)[0].left_out


@pytest.mark.exhaustive
def test_training_on_four_devices_and_then_on_one_is_training_on_one(tmp_path):
    assert exit_codes(start(4, "finetune", tmp_path / "spread", 1)) == [0]
    spread, alone = (
        sva.load_model(weights=sva.finetune(TRAINING, out=tmp_path / name, epochs=2)).params
        for name in ("spread", "alone")
    )
    chex.assert_trees_all_close(spread, alone, atol=1e-3)
    with pytest.raises(AssertionError):
        chex.assert_trees_all_close(spread, sva.load_model("demo").params, atol=1e-2)
