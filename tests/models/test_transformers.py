"""The ported transformers against transformers' own classes."""

import dataclasses
import json
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

import sva_jax as sva
from sva_jax import rewrite
from sva_jax.models.networks import attention
from sva_jax.models.vocabulary import as_words
from sva_jax.runs.class_naming import class_namer, parse_classes
from tests import tiny_transformers as tiny
from tests import toys
from tests.toys import relative_error


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {name: tiny.write_folder(tmp_path_factory.mktemp("m"), name) for name in tiny.CONFIGS}


def logits_and_gradient(model, clips):
    def both(params, clips):
        logits, pull_back = jax.vjp(lambda clips: model.apply_fn(params, clips), clips)
        return logits, pull_back(np.eye(*logits.shape, dtype=np.float32))[0]

    return jax.jit(both)(model.params, clips)


def assert_answers_as_recorded(model, name):
    logits, gradient = logits_and_gradient(model, tiny.CLIP)
    assert relative_error(logits, tiny.recorded(name)[1]) < 1e-5
    assert relative_error(gradient, tiny.recorded(name)[2]) < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * ("," in n)) for n in tiny.CONFIGS]
)
def test_a_port_gives_transformers_logits_and_gradient(folders, name):
    model = sva.load_model(weights=folders[name])
    assert (model.spec.shape, model.spec.resize) == ((4, 8, 8, 3), 10)
    assert list(model.class_names) == tiny.NAMES
    assert_answers_as_recorded(model, name)


@pytest.mark.slow
def test_long_attention_goes_head_by_head_with_the_same_answers(folders, monkeypatch):
    monkeypatch.setattr(attention, "_MANY_TOKENS", 2)
    model = sva.load_model(weights=folders["videomae"])
    model = dataclasses.replace(model, apply_fn=model.apply_fn.module.apply)  # no cached trace
    assert "scan" in str(jax.make_jaxpr(model.apply_fn)(model.params, tiny.CLIP))
    assert_answers_as_recorded(model, "videomae")


@pytest.mark.parametrize("is_causal", [False, toys.slow(True)])
def test_fused_attention_is_the_plain_one_and_only_for_bfloat16(monkeypatch, is_causal):
    """Without a card that has cuDNN's kernel, JAX's reference for it stands in."""
    asked, fused, is_real = [], jax.nn.dot_product_attention, attention._has_fused_kernel()

    def recorded(*inputs, implementation, **options):
        asked.append(implementation)
        return fused(*inputs, implementation=implementation if is_real else "xla", **options)

    monkeypatch.setattr(attention, "_has_fused_kernel", lambda: True)
    monkeypatch.setattr(jax.nn, "dot_product_attention", recorded)
    slope, *inputs = np.random.default_rng(0).standard_normal((4, 2, 1, 521, 3, 16), np.float32)

    def with_gradients(dtype):
        attend = jax.vmap(partial(attention.attend, dtype=dtype, is_causal=is_causal))
        mixed, pull_back = jax.vjp(attend, *inputs)
        return mixed, *pull_back(slope)

    plain = jax.jit(lambda: with_gradients(jnp.float32))()
    assert not asked
    rounded = jax.jit(lambda: with_gradients(jnp.bfloat16))()
    assert asked == ["cudnn"]
    assert max(map(relative_error, rounded, plain, strict=True)) < 0.02


@pytest.mark.slow
@pytest.mark.parametrize("name", tiny.CONFIGS)
def test_the_recorded_answers_are_transformers(torch, tmp_path, name):
    fresh, recorded = tiny.ask_transformers(name, tmp_path), tiny.recorded(name)
    assert fresh[0] == recorded[0]
    assert relative_error(fresh[2], recorded[2]) < 1e-5


def test_videomaes_older_bias_names_and_shards_load(folders, tmp_path):
    tiny.write_folder(tmp_path, "videomae")
    (tmp_path / "model.safetensors").unlink()
    places = {}
    for role in ("query", "value"):
        shard = {
            name.replace("query.bias", "q_bias").replace("value.bias", "v_bias"): tensor
            for name, tensor in tiny.tensors(tiny.recorded("videomae")[0]).items()
            if ("query" in name) == (role == "query")
        }
        safetensors.numpy.save_file(shard, tmp_path / f"{role}.safetensors")
        places |= dict.fromkeys(shard, f"{role}.safetensors")
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    old, new = (sva.load_model(weights=path).params for path in (tmp_path, folders["videomae"]))
    assert all(jax.tree.leaves(jax.tree.map(np.array_equal, old, new)))


@pytest.mark.slow
def test_xclip_takes_any_names_also_from_a_converted_file(folders, run, tmp_path):
    file = tmp_path / "two.safetensors"
    code, output, _ = run("convert", folders["xclip"], "--out", file, "--classes", "yoga, golf")
    assert (code, "xclip with 2 classes" in output, "cc-by-4.0" in output) == (0, True, True)
    names = ["PlayingCello", "golf", "Archery", "yoga"]
    model = sva.load_model(weights=file, class_names=names)
    assert list(model.class_names) == names
    assert relative_error(model(tiny.CLIP)[:, [2, 0, 3]], tiny.recorded("xclip")[1]) < 1e-5


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["brush_hair", "BrushHair"], "2 are 'brush hair'"),
        (["a", " "], "blank"),
        (["a" * 80], "77"),
    ],
)
def test_xclip_refuses_names_that_it_cannot_tell_apart_or_read(folders, names, message):
    with pytest.raises(ValueError, match=message):
        sva.load_model(weights=folders["xclip"], class_names=names)


@given(st.lists(st.text("abcé", min_size=2, max_size=5), min_size=1, max_size=4))
def test_every_spelling_of_a_name_is_the_same_words(words):
    words = [f"{word}a" for word in words]
    spellings = "_".join(words), "  ".join(words).upper(), "".join(map(str.title, words))
    assert {as_words(spelling) for spelling in spellings} == {" ".join(words)}


@pytest.mark.parametrize(
    "text",
    [
        "run\nsit up\n",
        "\ufeffclass\r\nrun\r\nsit up",
        "1 run\n2 sit up\n",
        "id,name\n0,run\n1,sit up",
    ],
)
def test_a_file_of_any_classes_is_read_whole(tmp_path, text):
    (tmp_path / "names.txt").write_text(text, "utf-8")
    assert class_namer(parse_classes(str(tmp_path / "names.txt")))(None) == ["run", "sit up"]


def test_only_a_model_that_reads_names_takes_a_datasets():
    namer = class_namer("dataset", lambda: ["wave", "Golf", "wave"])
    assert namer(None) == ["Golf", "wave"]
    with pytest.raises(ValueError, match="such as xclip"):
        namer(["0", "1"])


def test_a_clip_of_another_size_is_refused(folders):
    with pytest.raises(ValueError, match="takes 4 frames of 8 x 8 pixels, but got 3 of 8 x 8"):
        sva.load_model(weights=folders["timesformer"])(tiny.CLIP[:, :3])


@given(st.integers(1, 40), st.integers(1, 500))
def test_spread_frames_lie_in_the_middles_of_equal_parts(count, length):
    frames = sva.ClipSpec(num_frames=count, sampling="spread").source_frames(length)
    middles = (np.arange(count) + 0.5) * length / count
    assert (abs(frames + 0.5 - middles) <= 0.5 + 1e-9).all() and frames.max() < length


@pytest.mark.slow
@pytest.mark.parametrize("platform", ["tpu", "cuda"])
def test_the_ports_gradients_lower_for_accelerators(folders, platform):
    name = "xclip" if platform == "tpu" else "timesformer"
    model = sva.load_model(weights=folders[name], dtype="bfloat16")
    gradient = jax.jit(jax.grad(lambda clips: model.traits.twin(model.params, clips).sum()))
    assert "bf16" in jax.export.export(gradient, platforms=[platform])(tiny.CLIP).mlir_module()


@pytest.mark.slow
def test_a_sketchs_copy_with_few_prompted_classes_has_the_same_logits(folders, monkeypatch):
    monkeypatch.setattr("sva_jax.models.networks.xclip._LIKELIEST", 2)
    model = sva.load_model(weights=folders["xclip"])
    logits = jax.jit(model.traits.sketch.module.apply)(model.params, tiny.CLIP)
    assert relative_error(logits, tiny.recorded("xclip")[1]) < 1e-5


@pytest.mark.exhaustive
@pytest.mark.slow
def test_a_sketch_is_near_the_model_and_serves_only_auto(folders, monkeypatch):
    monkeypatch.setattr("sva_jax.rewrite.reuse._pays", lambda *work: True)
    sketches, editable = [], rewrite.editable

    def noting(*arguments, sketch=False):
        sketches.append(sketch)
        return editable(*arguments, sketch=sketch)

    monkeypatch.setattr(rewrite, "editable", noting)
    model, clip = sva.load_model(weights=folders["xclip"]), tiny.CLIP[0]
    labels, frames = model(tiny.CLIP).argmax(-1), np.array([2])
    sketch = dataclasses.replace(model, apply_fn=model.traits.sketch)

    def slope(logits_of):
        return jax.grad(lambda pixels: sva.log_odds(logits_of(pixels), labels[0]))(clip[frames])

    sketched = jax.jit(
        lambda: slope(partial(editable(sketch.forward, clip, 1, sketch=True)(clip), frames))
    )
    exact = jax.jit(
        lambda: slope(lambda pixels: model.forward(jnp.array(clip).at[frames].set(pixels)))
    )
    assert 1e-4 < relative_error(sketched(), exact()) < 0.05  # bfloat16's rounding alone
    for method, expected in [("auto", {True, False}), ("fri+fgsm", {False})]:
        sketches.clear()
        options = {"num_frames": 1, "method": method}
        jax.eval_shape(lambda: sva.search_and_attack(model, tiny.CLIP, labels, toys.KEY, **options))  # noqa: B023
        assert set(sketches) == expected


@pytest.mark.exhaustive
@pytest.mark.slow
@pytest.mark.parametrize("name", ["xclip", "videomae"])
def test_finetuning_trains_a_transformers_head_for_new_classes(folders, tmp_path, name):
    for label, level in {"dark_clip": 20, "light_clip": 230}.items():
        for number in range(2):
            clip = np.full((4, 8, 8, 3), level + number, np.uint8)
            (tmp_path / "data" / label).mkdir(parents=True, exist_ok=True)
            sva.write_clip(tmp_path / "data" / label / f"{number}.mkv", clip)
    config = {"data": {"root": tmp_path / "data"}, "model": {"weights": str(folders[name])}}
    options = {"train": "head", "epochs": 6, "batch_size": 4, "learning_rate": 0.1}
    losses, out = [], tmp_path / "out"
    file = sva.finetune(config, out=out, on_epoch=lambda e: losses.append(e["loss"]), **options)
    before, after = (sva.load_model(weights=path) for path in (folders[name], file))
    assert after.class_names == ("dark_clip", "light_clip") and losses[-1] < losses[0]
    assert np.array_equal(*(m.params["params"]["patches"]["kernel"] for m in (before, after)))


@pytest.mark.slow
def test_real_xclip_is_transformers(torch, real_clips):
    from benchmarks.pytorch.transformers import like, published_xclip

    names = ("abseiling", "arm wrestling", "using a segway (outdoors)")
    model = sva.load_model("xclip", class_names=names)
    clips = sva.read_clip(real_clips / "kinetics400/abseiling/abseiling_k400.mp4", model.spec)[None]
    ours, theirs = (
        logits_and_gradient(one, clips / np.float32(255))
        for one in (model, like(model, published_xclip(names)))
    )
    assert ours[0].argmax() == 0
    assert relative_error(ours[0], theirs[0]) < 1e-5 and relative_error(ours[1], theirs[1]) < 1e-3
