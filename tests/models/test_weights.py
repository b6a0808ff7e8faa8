"""Finding, fetching, converting and keeping checkpoints."""

import argparse
import dataclasses
import hashlib
import http.server
import json
import sys
from concurrent.futures import ThreadPoolExecutor

import chex
import jax
import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

import sva_jax as sva
from sva_jax.models.weights.conversion import random_weights
from sva_jax.models.weights.download import Download
from sva_jax.models.weights.stored import save_weights
from sva_jax.models.weights.tensor_bundle import data_file, read_tensor_bundle
from sva_jax.models.weights.torch_file import read_torch_file
from sva_jax.models.zoo import ZOO, Variant

WEIGHTS = random_weights("demo")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SVA_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "weights"


def varint(value):
    return bytes([value]) if value < 128 else bytes([value % 128 + 128]) + varint(value // 128)


def write_bundle(index, tensors):
    """The smallest valid TensorFlow checkpoint of these tensors: one block, no shared prefixes."""

    def nested(field, message):
        return varint(8 * field + 2) + varint(len(message)) + message

    def block(entries):
        body = b"".join(b"\0" + varint(len(k)) + varint(len(v)) + k + v for k, v in entries)
        return body + bytes(4) + (1).to_bytes(4, "little")

    data, entries = b"", [(b"", b"\x08\x01")]
    for name, tensor in sorted(tensors.items()):
        shape = b"".join(nested(2, b"\x08" + varint(length)) for length in tensor.shape)
        place = b"\x20" + varint(len(data)) + b"\x28" + varint(tensor.nbytes)
        entries.append((name.encode(), b"\x08\x01" + nested(2, shape) + place + b"\x35" + bytes(4)))
        data += tensor.tobytes()
    first = block(entries)
    second = block([(b"\xff", b"\0" + varint(len(first)))])
    footer = (bytes(2) + varint(len(first) + 5) + varint(len(second))).ljust(40, b"\0")
    magic = (0xDB4775248B80FB57).to_bytes(8, "little")
    index.write_bytes(first + bytes(5) + second + bytes(5) + footer + magic)
    data_file(index).write_bytes(data)
    return index


@given(st.dictionaries(st.text(min_size=1), st.lists(st.integers(1, 150), max_size=2), max_size=5))
def test_tensor_bundles_read_back(tmp_path, shapes):
    tensors = {name: np.random.default_rng(0).random(shape, "f") for name, shape in shapes.items()}
    index = write_bundle(tmp_path / "model.ckpt.index", tensors)
    chex.assert_trees_all_equal(read_tensor_bundle(index), tensors)


@settings(max_examples=300)
@given(st.integers(0, 200), st.binary(min_size=1, max_size=10))
def test_a_damaged_index_is_read_or_named(tmp_path, place, damage):
    index = write_bundle(tmp_path / "m.index", {"a/w": np.ones((2, 3), "f"), "b": np.ones(4, "f")})
    content = index.read_bytes()
    place %= len(content)
    index.write_bytes(content[:place] + damage + content[place + len(damage) :])
    try:
        assert all(tensor.size <= 10 for tensor in read_tensor_bundle(index).values())
    except ValueError as error:
        assert str(tmp_path) in str(error)


def assert_has_the_weights(model):
    chex.assert_trees_all_equal(model.params, sva.load_model("demo", "random").params)


@pytest.mark.parametrize(
    "name", ["", "model.ckpt", "model.ckpt.index", "model.ckpt.data-00000-of-00001"]
)
def test_a_checkpoint_is_found_by_any_of_its_names_and_kept(tmp_path, cache, name):
    write_bundle(tmp_path / "model.ckpt.index", WEIGHTS.tensors)
    assert_has_the_weights(sva.load_model("demo", tmp_path / name))
    (kept,) = cache.iterdir()
    assert_has_the_weights(sva.load_model("demo", kept))
    kept.write_bytes(kept.read_bytes()[:1000])
    assert_has_the_weights(sva.load_model("demo", tmp_path / name))


def test_a_mismatch_lists_every_kind_of_fault(tmp_path):
    tensors = {
        **WEIGHTS.tensors,
        "extra": np.ones(1, "f"),
        "params/stem/kernel": np.ones((2, 2), "f"),
    }
    del tensors["params/head/kernel"]
    safetensors.numpy.save_file(tensors, tmp_path / "w.safetensors")
    faults = r"1 missing \(params/head/kernel\); 1 surplus \(extra\); 1 misshapen \(.*\(2, 2\)"
    with pytest.raises(ValueError, match=faults):
        sva.load_model("demo", tmp_path / "w.safetensors")


def test_bad_files_and_names(tmp_path):
    index = write_bundle(tmp_path / "m.index", WEIGHTS.tensors)
    data_file(index).write_bytes(b"1234")
    save_weights(tmp_path / "demo.safetensors", WEIGHTS)
    (tmp_path / "empty").touch()
    (tmp_path / "lfs").write_text("version https://git-lfs.github.com/spec/v1")
    header = {"sva_jax": json.dumps({"version": 99})}
    safetensors.numpy.save_file(WEIGHTS.tensors, tmp_path / "future", header)
    for name, weights, message in [
        ("c3d", None, "Unknown model 'c3d'.*i3d"),
        ("i3d", "rgb_typo", "no weights at rgb_typo.*rgb_scratch"),
        ("i3d", tmp_path / "demo.safetensors", "for demo, not i3d"),
        ("demo", index, "cut short"),
        ("demo", tmp_path, "exactly one checkpoint"),
        ("demo", tmp_path / "empty", "is empty"),
        ("demo", tmp_path / "lfs", "git lfs pull"),
        ("demo", tmp_path / "future", "version 99, so upgrade"),
    ]:
        with pytest.raises((ValueError, FileNotFoundError), match=message):
            sva.load_model(name, weights)


def test_random_weights_are_seeded_and_nowhere_zero():
    first, second = (sva.load_model("demo", "random") for _ in range(2))
    chex.assert_trees_all_equal(first, second)  # the same static half too, so nothing recompiles
    assert all(leaf.all() for leaf in jax.tree.leaves(first))


class Publisher(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        content = (self.server.folder / self.path.lstrip("/")).read_bytes()
        self.server.requests.append(self.path)
        self.send_response(404 if self.server.fault == "missing" else 200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(
            {"cut": content[:99], "altered": content[::-1]}.get(self.server.fault, content)
        )

    def log_message(self, *arguments):
        pass


@pytest.fixture
def publisher(serve, tmp_path, monkeypatch):
    index = write_bundle(tmp_path / "model.ckpt.index", WEIGHTS.tensors)
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Publisher)
    server.folder, server.requests, server.fault = tmp_path, [], None
    blob = hashlib.sha1(b"blob %d\0%s" % (index.stat().st_size, index.read_bytes())).hexdigest()
    prefix = hashlib.sha256(data_file(index).read_bytes()).hexdigest()[:8]
    site = f"http://127.0.0.1:{server.server_port}"
    files = (
        Download(f"{site}/{index.name}", f"git-blob:{blob}"),
        Download(f"{site}/{data_file(index).name}", f"sha256:{prefix}"),
    )
    monkeypatch.setitem(
        ZOO, "demo", dataclasses.replace(ZOO["demo"], variants={"best": Variant(files, None)})
    )
    return serve(server)


def test_the_download_happens_once_even_for_two_at_a_time(publisher, cache):
    with ThreadPoolExecutor() as pool:
        for model in pool.map(sva.load_model, ["demo"] * 2):
            assert_has_the_weights(model)
    assert_has_the_weights(sva.load_model("demo", "best"))
    assert len(publisher.requests) == 2
    assert [path.suffix for path in cache.iterdir()] == [".safetensors"]


@pytest.mark.parametrize(
    ("fault", "message"), [("cut", "Could not download"), ("missing", "404"), ("altered", "hash")]
)
def test_a_failed_download_leaves_nothing_and_the_next_one_works(publisher, cache, fault, message):
    publisher.fault = fault
    with pytest.raises(OSError, match=message):
        sva.load_model("demo")
    assert {path.name for path in cache.parent.rglob("*") if path.is_file()} <= {".lock"}
    publisher.fault = None
    assert_has_the_weights(sva.load_model("demo"))


def test_a_download_that_was_damaged_on_disk_is_fetched_again(publisher, tmp_path):
    download = ZOO["demo"].variants["best"].files[1]
    content = (path := download.fetch(tmp_path / "downloads")).read_bytes()
    path.write_bytes(content[::-1])
    assert download.fetch(path.parent).read_bytes() == content and len(publisher.requests) == 2


@pytest.mark.parametrize("source", ["best", "model.ckpt"])
def test_a_fix_to_a_port_reaches_cached_weights_without_a_new_download(
    publisher, cache, tmp_path, monkeypatch, source
):
    monkeypatch.chdir(tmp_path)
    spec, requests = sva.load_model("demo", source).spec, len(publisher.requests)
    fixed = ZOO["demo"].preprocessing._replace(spec=dataclasses.replace(spec, stride=3))
    monkeypatch.setitem(ZOO, "demo", dataclasses.replace(ZOO["demo"], preprocessing=fixed))
    assert sva.load_model("demo", source).spec.stride == 3 != spec.stride
    (kept,) = cache.iterdir()
    monkeypatch.setattr("sva_jax.models.weights.sources.__version__", "99")
    assert_has_the_weights(sva.load_model("demo", source))
    assert not kept.exists() and len(publisher.requests) == requests


@pytest.mark.slow
@pytest.mark.parametrize("as_zip", [False, True])
def test_a_checkpoint_may_hold_a_training_scripts_bookkeeping(torch, tmp_path, monkeypatch, as_zip):
    layer, marked = torch.nn.Linear(2, 3), torch.arange(6).bfloat16()[2::2]
    marked.note = "an attribute"
    optimiser = torch.optim.SGD(layer.parameters(), 0.1)
    saved = {
        "scheduler": torch.optim.lr_scheduler.MultiStepLR(optimiser, [20, 30]).state_dict(),
        "optimizer": optimiser.state_dict(),
        "best": np.float64(0.7),
        "losses": np.ones(3),
        "args": argparse.Namespace(out=tmp_path, device=torch.device("cpu"), tags={"a"}),
        "kinds": [torch.float16, torch.Size([2]), torch.__version__],
        "state_dict": {**layer.state_dict(), "marked": marked},
    }
    torch.save(saved, tmp_path / "w.pth", _use_new_zipfile_serialization=as_zip)
    expected = layer.weight.tolist()
    monkeypatch.setitem(sys.modules, "torch", None)
    found = read_torch_file(tmp_path / "w.pth")
    assert (found["weight"].tolist(), found["marked"].tolist()) == (expected, [2, 4])


def test_i3d_takes_every_frame_at_its_publishers_rate():
    frames = ZOO["i3d"].preprocessing.spec.source_frames(200, frame_rate=50)
    assert frames.tolist() == list(range(68, 131, 2))
