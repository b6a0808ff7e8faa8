import gc
import importlib.util
import os
import threading
from pathlib import Path

import jax
import pytest
from hypothesis import HealthCheck, settings

import sva_jax as sva

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def _unavailable(reason):
    """Where everything is meant to be provided, a skip would hide a fault."""
    (pytest.fail if os.environ.get("SVA_TEST_NO_SKIPS") else pytest.skip)(reason)


def _folder_from(variable, content):
    if variable not in os.environ:
        _unavailable(f"Set {variable} to a folder with {content}.")
    return Path(os.environ[variable])


@pytest.fixture(scope="session")
def real_clips():
    return _folder_from("SVA_TEST_CLIPS", "real and awkward videos")


@pytest.fixture(scope="session")
def i3d_checkpoint():
    return _folder_from("SVA_TEST_I3D", "DeepMind's rgb_scratch checkpoint")


@pytest.fixture(scope="session")
def reference_answers():
    return _folder_from("SVA_TEST_REFERENCE", "i3d_rgb_scratch.json")


@pytest.fixture(scope="session")
def torch():
    if not importlib.util.find_spec("torchvision"):
        _unavailable("Install the benchmark extra, for torch and torchvision.")
    return importlib.import_module("torch")


@pytest.fixture(scope="session")
def publishers(torch):
    if not all(map(importlib.util.find_spec, ["gluoncv", "pytorchvideo"])):
        _unavailable("Run: pip install --no-deps gluoncv pytorchvideo")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps the user's own cache out of the tests, and compiles each program once a run."""
    folder = tmp_path_factory.mktemp("cache")
    jax.config.update("jax_compilation_cache_dir", str(folder / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SVA_CACHE", str(folder))
        yield


@pytest.fixture(scope="session")
def demo_model():
    return sva.load_model("demo")


@pytest.fixture
def serve(monkeypatch):
    """Runs a loopback server until the test ends."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    servers = []

    def serve(server):
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        servers.append(server)
        return server

    yield serve
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def run(capsys):
    """Runs the command in this process; gives its exit code, output and error output."""
    from sva_jax.cli.main import main

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.fixture(autouse=True)
def quick_compilation(request):
    """Small programs take far longer to optimise than to run. Real ones compile as usual."""
    is_real = not {"i3d_checkpoint", "real_clips"}.isdisjoint(request.fixturenames)
    jax.config.update("jax_disable_most_optimizations", not is_real)
    yield
    gc.collect()
    gc.freeze()  # or every later collection would walk all the programs that JAX has cached


@pytest.fixture(scope="session")
def tfds():
    if not importlib.util.find_spec("tensorflow"):
        _unavailable("Install the tfds extra.")
    return importlib.import_module("tensorflow_datasets")
