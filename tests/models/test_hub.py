"""Models in transformers' layout, from a folder or from a hub that the test serves."""

import dataclasses
import hashlib
import http.server
import json
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sva_jax as sva
from sva_jax.models.weights import hub_configs
from sva_jax.models.weights.hub import Folder, OnHub
from sva_jax.models.zoo import ZOO, Variant
from sva_jax.runs.model_config import ModelConfig
from tests import tiny_transformers as tiny
from tests.toys import relative_error

COMMIT = "a" * 40


class Hub(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append((self.path, self.headers["Authorization"]))
        _, owner, name, _, revision, file = f"{self.path}/////".split("/")[:6]
        path = self.server.folder / owner / name / file
        faults = {
            "RepoNotFound": not path.parent.is_dir(),
            "RevisionNotFound": revision not in ("main", COMMIT),
            "EntryNotFound": not path.is_file(),
        }
        fault = next((fault for fault, is_so in faults.items() if is_so), None)
        content = b"" if fault else path.read_bytes()
        self.send_response(404 if fault else 200)
        self.send_header(
            *(("X-Error-Code", fault) if fault else ("ETag", hashlib.sha1(content).hexdigest()))
        )
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(serve, tmp_path, monkeypatch):
    from huggingface_hub import constants

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.folder, server.requests = tmp_path / "hub", []
    tiny.write_folder(server.folder / "lab/tiny", "videomae")
    site = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setattr(constants, "ENDPOINT", site)
    monkeypatch.setattr(
        constants, "HUGGINGFACE_CO_URL_TEMPLATE", site + "/{repo_id}/resolve/{revision}/{filename}"
    )
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 60)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setenv("HF_TOKEN", "hf_of_the_test")
    return serve(server)


def test_a_hub_model_loads_with_the_token_and_then_offline(hub, monkeypatch):
    model = ModelConfig(weights="hf://lab/tiny").load({})
    assert relative_error(model(tiny.CLIP), tiny.recorded("videomae")[1]) < 1e-5
    assert {token for _, token in hub.requests} == {"Bearer hf_of_the_test"}
    assert {path for path, _ in hub.requests if "/main/" in path} == {
        "/lab/tiny/resolve/main/config.json"
    }
    hub.requests.clear()
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert sva.load_model(weights="hf://lab/tiny").apply_fn == model.apply_fn
    with pytest.raises(OSError, match="HF_HUB_OFFLINE"):
        sva.load_model(weights="hf://lab/other")
    assert not hub.requests


def test_a_named_model_is_fetched_at_its_pinned_commit(hub, monkeypatch):
    variants = {"best": Variant(OnHub("lab/tiny", COMMIT), None)}
    monkeypatch.setitem(ZOO, "videomae", dataclasses.replace(ZOO["videomae"], variants=variants))
    assert list(sva.load_model("videomae").class_names) == tiny.NAMES
    assert hub.requests and all(COMMIT in path for path, _ in hub.requests)


def test_the_licence_is_shown_without_fetching_weights(hub, run):
    assert run("models", "hf://lab/tiny")[1].split()[-3:] == ["videomae", "JAX", "cc-by-4.0"]
    assert not any("safetensors" in path for path, _ in hub.requests)


@pytest.mark.parametrize(
    ("name", "weights", "message"),
    [
        (None, "hf://lab/absent", "no model lab/absent.*hf auth login"),
        (None, "hf://lab/tiny@v9", "no revision 'v9'"),
        (None, "hf://tiny", "hf://owner/name"),
        ("xclip", "hf://lab/tiny", "for videomae, not xclip"),
    ],
)
def test_a_wrong_address_names_its_fault(hub, name, weights, message):
    with pytest.raises((OSError, ValueError), match=message):
        sva.load_model(name, weights)


def test_a_name_without_the_scheme_never_reaches_the_network(hub):
    with pytest.raises(FileNotFoundError, match="hf://owner/name"):
        sva.load_model(weights="lab/tiny")
    assert not hub.requests


_WORD = st.from_regex(r"[A-Za-z0-9][\w.-]{0,6}", fullmatch=True)


@given(_WORD, _WORD, st.none() | _WORD, st.lists(_WORD, max_size=2))
def test_an_address_gives_back_its_parts(owner, name, revision, folders):
    address = "/".join([f"hf://{owner}/{name}" + (f"@{revision}" if revision else ""), *folders])
    assert OnHub.at(address) == OnHub(f"{owner}/{name}", revision, "/".join(folders))


@pytest.mark.parametrize(
    ("changes", "removed", "message"),
    [
        ({}, "preprocessor_config.json", "how to normalise"),
        ({}, "model.safetensors", "no model.safetensors or"),
        ({"num_hidden_layers": 10**9}, None, "num_hidden_layers is wrong"),
        ({"num_attention_heads": 5}, None, "heads do not divide"),
        ({"id2label": {"1": "a", "2": "b", "3": "c"}}, None, "count from 0"),
        ({"image_size": 12}, None, "crops to 8 pixels for a network of 12"),
        ({"model_type": "vivit"}, None, r"no port here.*sva_jax\[torch\]"),
    ],
)
def test_a_faulty_folder_names_its_fault(tmp_path, monkeypatch, changes, removed, message):
    monkeypatch.setitem(sys.modules, "torch", None)
    tiny.write_folder(tmp_path, "videomae", **changes)
    if removed:
        (tmp_path / removed).unlink()
    with pytest.raises((OSError, ValueError, ImportError), match=message):
        sva.load_model(weights=tmp_path)


def test_vivits_offset_and_scale_become_a_mean_and_std(tmp_path):
    steps = {"size": {"shortest_edge": 9}, "offset": True, "rescale_factor": 1 / 127.5}
    steps |= {"image_mean": 0.5, "image_std": 0.5}
    (tmp_path / "config.json").write_text('\ufeff{"model_type": "vivit"}', "utf-8")
    (tmp_path / "processor_config.json").write_text(json.dumps({"video_processor": steps}))
    spec, mean, std = hub_configs.preprocessing(Folder(tmp_path), 4, 8)
    assert (spec.resize, spec.crop) == (9, 8)
    np.testing.assert_allclose((np.array([[0], [1]]) - mean) / std, [[-3] * 3, [1] * 3])


@pytest.mark.slow
def test_a_model_without_a_port_runs_in_torch_but_never_its_own_code(torch, hub):
    import transformers

    folder, sizes = hub.folder / "lab/vivit", {**tiny.CONFIGS["videomae"], "model_type": "vivit"}
    config = transformers.AutoConfig.for_model(**sizes, tubelet_size=[2, 4, 4])
    module = transformers.VivitForVideoClassification(config).eval()
    module.save_pretrained(folder)
    processor = transformers.VivitImageProcessor(size=8, crop_size=8)
    processor.save_pretrained(folder)
    clip = (tiny.CLIP * 255).astype(np.uint8)
    expected = module(**processor(list(clip[0]), return_tensors="pt")).logits.detach()
    model = sva.load_model(weights="hf://lab/vivit")
    assert relative_error(model(clip), expected.numpy()) < 1e-5

    module.vivit.save_pretrained(folder)
    with pytest.raises(ValueError, match="lacks tensors of a classifier"):
        sva.load_model(weights=folder)
    (folder / "own.py").write_text("raise SystemExit")
    code = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
    (folder / "config.json").write_text(json.dumps(code))
    with pytest.raises(ValueError, match="own code is never run"):
        sva.load_model(weights=folder)
