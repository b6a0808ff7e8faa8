"""The command on two hosts, as real processes over loopback, one of which has a mishap."""

import signal
import subprocess

import pytest

import sva_jax as sva
from tests import toys
from tests.evaluation.test_scale import exit_codes, free_address, python

pytestmark = pytest.mark.slow


@pytest.fixture
def videos(tmp_path):
    return toys.video_folder(tmp_path / "videos", 6)


def start_hosts(out, datasets, mishaps=("", ""), *, slurm=False):
    address, hosts = free_address(), []
    for host, (data, mishap) in enumerate(zip(datasets, mishaps, strict=True)):
        arguments = ["-c", "from sva_jax.cli.main import main; main()", "evaluate", "--data", data]
        arguments += ["--model", "tests.on_devices:model", "--method", "mog+fgsm", "--frames", 1]
        arguments += ["--batch-size", 1, "--out", out / str(host)]
        variables = {"MISHAP": mishap}
        if slurm:  # with all of these set, JAX looks for no other kind of cluster
            arguments += ["--distributed"]
            variables |= {"SLURM_JOB_ID": "1", "SLURM_STEP_NODELIST": "127.0.0.1"}
            variables |= {"SLURM_NTASKS": "2", "SLURM_PROCID": str(host), "SLURM_LOCALID": "0"}
            variables |= {f"JAX_COORDINATOR{key}_ADDRESS": address for key in ("", "_BIND")}
        else:
            arguments += ["--coordinator", address, "--hosts", 2, "--host", host]
        hosts.append(python(*arguments, stderr=subprocess.PIPE, **variables))
    return hosts


def errors_of(host):
    """Without the lines that tell its stage."""
    stages = "Waiting for", "Loading the", "Identifying the"
    with host.stderr:
        return [line for line in host.stderr.read().splitlines() if not line.startswith(stages)]


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("mishaps", "cause"),
    [
        (("", "fails"), "Host 1 failed before the run began: Its weights are gone."),
        (("fails", ""), "Host 0 failed before the run began: Its weights are gone."),
        (("is killed", ""), "Host 0 failed before the run began: it was stopped"),
    ],
)
def test_a_host_that_fails_ends_the_others_with_one_line(videos, tmp_path, mishaps, cause):
    hosts = start_hosts(tmp_path, [videos] * 2, mishaps)
    codes, sound = exit_codes(*hosts), mishaps.index("")
    (line,) = errors_of(hosts[sound])
    assert codes[sound] == 1 and codes[1 - sound] != 0 and cause in line
    assert len(errors_of(hosts[1 - sound])) <= 1


def test_hosts_with_other_videos_do_not_begin(videos, tmp_path):
    hosts = start_hosts(tmp_path, [videos, toys.with_noise(videos, tmp_path / "noisy")])
    assert exit_codes(*hosts) == [1, 1]
    assert all("host 1 has other videos by the same names" in errors_of(h)[0] for h in hosts)


@pytest.mark.exhaustive
def test_a_terminated_host_stops_alone_and_a_late_one_is_waited_for(videos, tmp_path):
    folders = tmp_path / "0", tmp_path / "1"
    hosts = start_hosts(tmp_path, [videos] * 2, ("is terminated", ""), slurm=True)
    assert exit_codes(*hosts) == [-signal.SIGTERM, 0]
    assert [len(toys.records(folder)) for folder in folders] == [1, 3]
    assert exit_codes(*start_hosts(tmp_path, [videos] * 2, ("", "is late"))) == [0, 0]
    assert len(toys.records(*folders)) == 6
    (run,) = sva.write_report(*folders)
    assert not run.left_out
