"""Full disks, interruptions, shared caches and awkward names: nothing is lost or misnamed."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import pytest

import sva_jax as sva
from sva_jax.datasets.motions import draw_motions
from sva_jax.video import clips

ATTACK = ("--model", "demo", "--frames", "2", "--method", "mog+fgsm")
NAME = """-a b#%d $x^$ [red]{c}'"<i>跳舞ش"""


@pytest.fixture
def video(tmp_path, demo_model):
    sva.write_clip(tmp_path / f"{NAME}.mkv", draw_motions(demo_model.spec, 1)[0][0])
    return tmp_path / f"{NAME}.mkv"


def start(video, out, cache):
    command = [sys.executable, "-c", "from sva_jax.cli.main import main; main()", "attack"]
    return subprocess.Popen(
        [*command, video, *ATTACK, "--out", out],
        env={**os.environ, "SVA_CACHE": str(cache), "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"},
        stderr=subprocess.PIPE,
        text=True,
    )


@pytest.mark.slow
def test_a_full_disk_is_named_and_the_earlier_result_stays(run, video, tmp_path, monkeypatch):
    out = tmp_path / NAME
    assert run("attack", video, *ATTACK, "--out", out)[0] == 0
    earlier = {path: path.read_bytes() for path in (out / NAME).iterdir()}

    def no_space(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", no_space)
    code, _, errors = run("attack", video, *ATTACK, "--eps", "9/255", "--out", out, "--overwrite")
    assert (code, errors.splitlines()[-1]) == (1, f"Error: No space left on device: {out / NAME}")
    assert {path: path.read_bytes() for path in (out / NAME).iterdir()} == earlier


@pytest.mark.parametrize("allocate", [np.empty, jnp.zeros])
def test_running_out_of_memory_is_one_line(run, video, monkeypatch, allocate):
    monkeypatch.setattr(clips, "survey", lambda _: np.asarray(allocate((2**25, 2**25))))
    code, _, errors = run("predict", video, "--model", "demo")
    assert code == 1 and errors.splitlines()[-1].startswith("Error: There is too little memory.")


def test_training_does_not_start_without_room_for_a_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(OSError, match="no space left for a checkpoint"):
        sva.finetune(model="demo", data={"kind": "motions"}, out=tmp_path, on_progress=pytest.fail)


@pytest.mark.slow
def test_ctrl_c_ends_at_once_and_leaves_nothing(video, tmp_path):
    with start(video, tmp_path / "out", tmp_path / "cache") as process:
        next(line for line in process.stderr if line.startswith("Compiling"))
        process.send_signal(signal.SIGINT)
        assert process.stderr.read() == ""
    assert process.returncode == -signal.SIGINT and not (tmp_path / "out").exists()


@pytest.mark.exhaustive
@pytest.mark.slow
def test_two_commands_share_a_new_cache(video, tmp_path):
    with (
        start(video, tmp_path / "a", tmp_path / "cache") as first,
        start(video, tmp_path / "b", tmp_path / "cache") as second,
    ):
        errors = first.stderr.read() + second.stderr.read()
    assert (first.returncode, second.returncode) == (0, 0), errors
    a, b = (json.loads((tmp_path / out / NAME / "result.json").read_text()) for out in "ab")
    assert a == b and len(a["frames"]) == 2


@pytest.mark.slow
def test_importing_everything_changes_no_jax_setting():
    script = (
        "import jax, sva_jax; before = dict(jax.config.values); from sva_jax import *; "
        "print({n: v for n, v in jax.config.values.items() if before.get(n, v) != v})"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "{}"
