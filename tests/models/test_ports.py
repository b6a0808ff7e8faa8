"""The networks against their publishers' answers."""

import json
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sva_jax as sva
from sva_jax.datasets.motions import draw_motions
from sva_jax.engine.chunks import choose_chunks
from sva_jax.models.weights.torch_file import read_torch_file
from sva_jax.models.zoo import ASSETS
from sva_jax.rewrite import fast
from tests import toys
from tests.toys import relative_error


def test_the_demo_model_is_small_and_classifies_new_clips(demo_model):
    clips, labels = draw_motions(demo_model.spec, 48, seed=12345)
    assert (demo_model(clips).argmax(-1) == labels).mean() > 0.9
    assert (ASSETS / "demo.safetensors").stat().st_size < 1e6


@pytest.mark.slow
def test_a_batch_judged_in_chunks_gives_each_clips_own_logits(demo_model):
    clips = draw_motions(demo_model.spec, 7)[0]
    assert choose_chunks(clips.shape, None, lambda: 2**60).clips < len(clips)
    alone = np.concatenate([demo_model(clip[None]) for clip in clips])
    assert relative_error(demo_model(clips), alone) < 1e-5


@pytest.mark.exhaustive
@pytest.mark.slow
def test_attacks_agree_with_and_without_the_passes(demo_model):
    clips = draw_motions(sva.ClipSpec(num_frames=16, resize=15, crop=15), 1)[0]
    models = demo_model, sva.load_model("demo", plain=True)
    ours, plain = (toys.attack(model, clips / np.float32(255), "fri-g+fgsm") for model in models)
    assert (ours.frames == plain.frames).all()
    assert relative_error(ours.scores, plain.scores) < 1e-4
    assert relative_error(ours.logits, plain.logits) < 1e-4


@pytest.mark.slow
def test_bfloat16_drives_the_attack_but_not_the_verdict(demo_model, monkeypatch):
    clips, labels = draw_motions(demo_model.spec, 1)
    reduced = sva.load_model("demo", dtype="bfloat16")
    assert (reduced.traits.twin is None) == (jax.default_backend() == "cpu")
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    result = toys.attack(reduced, clips, "mog+fgsm", num_frames=4)
    assert relative_error(result.clean_logits, demo_model(clips)) < 1e-5
    assert relative_error(result.logits, demo_model(result.adversarial)) < 1e-5
    assert 1e-4 < relative_error(result.scores, sva.mog_scores(demo_model, clips, labels)) < 0.1


@pytest.mark.slow
def test_i3d_gives_the_reference_logits_and_gradient(i3d_checkpoint, reference_answers):
    expected = json.loads((reference_answers / "i3d_rgb_scratch.json").read_text())
    blocks = np.random.default_rng(0).integers(0, 256, (1, 16, 14, 14, 3), dtype=np.uint8)
    clips, model = blocks.repeat(16, 2).repeat(16, 3), sva.load_model("i3d", i3d_checkpoint)
    np.testing.assert_allclose(model(clips)[0], expected["logits"], atol=1e-3)
    norms = sva.mog_scores(model, clips, [expected["top_class"]], loss=lambda x, top: x[top])
    np.testing.assert_allclose(norms[0], expected["top_logit_gradient_l1_per_frame"], rtol=2e-3)


def seeded(torch, network):
    torch.manual_seed(0)
    network = network().eval().requires_grad_(False)
    for name, tensor in network.state_dict().items():
        if tensor.ndim == 1:
            is_factor = name.endswith(("weight", "var"))
            tensor.uniform_(0.5, 1.5) if is_factor else tensor.normal_(0, 0.1)
        elif tensor.ndim == 5:
            torch.nn.init.kaiming_normal_(tensor)
    return network


def assert_same_function(torch, network, model, shape):
    """In float64, so that no ReLU flips and the gradients can be held to a tight bound."""
    clips, module = np.random.default_rng(0).random((1, *shape, 3)), model.apply_fn.module
    inputs = torch.tensor(clips, requires_grad=True)
    normalised = (inputs - inputs.new_tensor(module.mean)) / inputs.new_tensor(module.std)
    logits = network.double()(normalised.permute(0, 4, 1, 2, 3))
    logits[0, 5].backward()
    assert relative_error(model(clips), logits.detach()) < 1e-5
    with jax.enable_x64():
        apply = fast(module.clone(dtype=np.float64).apply)
        params = jax.tree.map(lambda x: x.astype(float), model.params)
        gradient = jax.jit(jax.grad(lambda x, params: apply(params, x)[0, 5]))(clips, params)
    assert relative_error(gradient, inputs.grad) < 1e-6


@pytest.mark.exhaustive
@pytest.mark.slow
def test_r3d_18_is_torchvisions(torch, tmp_path, monkeypatch):
    from torchvision.models.video import R3D_18_Weights, r3d_18

    network = seeded(torch, r3d_18)
    torch.save(network.state_dict(), tmp_path / "zip.pth")
    torch.save(network.state_dict(), tmp_path / "old.pth", _use_new_zipfile_serialization=False)
    model, from_old = (sva.load_model("r3d_18", tmp_path / name) for name in ("zip.pth", "old.pth"))
    assert all(jax.tree.leaves(jax.tree.map(np.array_equal, model, from_old)))
    assert_same_function(torch, network, model, (9, 36, 45))

    published = R3D_18_Weights.KINETICS400_V1
    preset, module = published.transforms(), model.apply_fn.module
    assert (tuple(preset.mean), tuple(preset.std)) == (module.mean, module.std)
    assert model.class_names == tuple(published.meta["categories"])
    monkeypatch.setitem(sys.modules, "torch", None)  # it is needed only once
    assert sva.load_model("r3d_18", tmp_path / "zip.pth").spec.resize == tuple(preset.resize_size)


@pytest.mark.exhaustive
@pytest.mark.slow
def test_i3d_is_the_benchmarks_from_a_wrapped_checkpoint_with_other_classes(torch, tmp_path):
    from benchmarks.pytorch.networks import InceptionI3D

    network = seeded(torch, lambda: InceptionI3D(num_classes=7))
    state = {f"module.{name}": tensor for name, tensor in network.state_dict().items()}
    torch.save({"epoch": 3, "state_dict": state}, tmp_path / "w.pt")
    model = sva.load_model("i3d", tmp_path / "w.pt")
    assert model.class_names == tuple("0123456")
    assert_same_function(torch, network, model, (19, 37, 50))


@pytest.mark.slow
@pytest.mark.parametrize("as_zip", [True, False])
def test_a_checkpoint_cannot_run_code(torch, tmp_path, as_zip):
    class Payload:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    torch.save({"fc.weight": Payload()}, tmp_path / "w.pth", _use_new_zipfile_serialization=as_zip)
    with pytest.raises(ValueError, match="objects other than tensors"):
        sva.load_model("r3d_18", tmp_path / "w.pth")
    assert not (tmp_path / "ran").exists()


def save_legacy(torch, path, dtype="float32", offset=1, step=2):
    values = torch.arange(60).to(getattr(torch, dtype))
    state = {
        "view": values[offset::step],
        "turned": values.view(3, 4, 5).permute(2, 0, 1),
        "scalar": values[7],
    }
    state["parameter"] = torch.nn.Parameter(torch.ones(2, 3))
    torch.save({"epoch": 3, "state_dict": state}, path, _use_new_zipfile_serialization=False)
    return {name: tensor.detach().float().numpy() for name, tensor in state.items()}


@pytest.mark.slow
@given(
    st.sampled_from(["float32", "float64", "float16", "bfloat16", "int64"]),
    st.integers(0, 9),
    st.integers(1, 9),
)
def test_the_legacy_container_gives_torchs_tensors(torch, tmp_path, dtype, offset, step):
    expected = save_legacy(torch, tmp_path / "w.pth", dtype, offset, step)
    actual = read_torch_file(tmp_path / "w.pth")
    assert {name: x.tolist() for name, x in actual.items()} == {
        name: x.tolist() for name, x in expected.items()
    }


@pytest.mark.slow
@settings(max_examples=100)
@given(st.floats(0.03, 0.999))
def test_a_cut_legacy_file_is_refused(torch, tmp_path, share):
    save_legacy(torch, path := tmp_path / "w.pth")
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(ValueError, match="is damaged"):
        read_torch_file(path)
