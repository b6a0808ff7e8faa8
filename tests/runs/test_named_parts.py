"""Methods and defences as people name them."""

import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

import sva_jax as sva
from sva_jax.cli.options import read_spec
from sva_jax.methods.names import METHODS
from sva_jax.runs.named_parts import read_defence, read_method
from tests import toys

MODULE = """
from dataclasses import dataclass
import sva_jax as sva

@dataclass(frozen=True)
class Dim(sva.Defence):
    factor: float = 0.9
    def __call__(self, clip):
        return self.factor * clip

@dataclass(frozen=True)
class Late(sva.Score):
    def __call__(self, problem, *_):
        return 1 + problem.clip.mean(axis=(1, 2, 3)).cumsum(), sva.Usage()

@dataclass(frozen=True)
class Noise(sva.Attack):
    def __call__(self, region, key):
        return region.random_point(key), sva.Usage()

class Plain(sva.Defence):
    def __call__(self, clip):
        return clip
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "my_parts.py").write_text(MODULE)
    yield tmp_path
    sys.modules.pop("my_parts", None)


def test_a_users_parts_beside_the_config_run_and_resume(folder):
    toys.video_folder(folder / "videos", 2)
    (config := folder / "c.toml").write_text(
        'methods = "my_parts:Late+my_parts:Noise"\nframes = 2\nbatch_size = 2\n'
        'models = [{ name = "toy", defence = { kind = "my_parts:Dim", factor = 0.5 } }]\n'
        '[data]\nroot = "videos"'
    )
    models = {"toy": toys.reads_videos(toys.perceptron())}
    for _ in range(2):
        records = sva.read_records(sva.evaluate(config, classifiers=models, out=folder / "run"))
    assert [(r["model"], r["frames"]) for r in records] == [("toy + Dim(factor=0.5)", [5, 4])] * 2


def test_a_score_or_an_attack_completes_a_method(folder):
    late = read_method("my_parts:Late", folder)
    parts, mog = sys.modules["my_parts"], sva.TopN(sva.MoG())
    assert late == sva.Method(sva.TopN(parts.Late()), sva.PGD())
    assert read_method("my_parts:Late-S + FGSM") == sva.Method(
        sva.Section(parts.Late()), sva.FGSM()
    )
    for text in ("my_parts:Noise", "mog+my_parts:Noise()", {"kind": "my_parts:Noise"}):
        assert read_method(text) == sva.Method(mog, parts.Noise())
    assert read_method("mog+PGD(steps=7)") == sva.Method(mog, sva.PGD(steps=7))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("no_such_module:Dim", "Cannot find .* beside the config"),
        ("my_parts:dataclass", "must be a subclass"),
        ("my_parts:Noise", "is no defence"),
        ("my_parts:Plain", "frozen dataclass"),
        ("my_parts:Dim(size=2)", "unexpected keyword argument 'size'"),
        ("BitDepth(3)", r"Write Name, Name\(field=value\)"),
        ("BitDepth(bits=1+len('a'))", "Cannot read"),
        ("Blur", "package.module:Class. Known kinds: .*BitDepth"),
    ],
)
def test_a_mistake_names_the_way_out(folder, text, message):
    with pytest.raises(ValueError, match=message):
        read_defence(text, folder)


@given(st.sampled_from(list(METHODS.values())), st.integers(1, 7))
def test_a_part_reads_as_it_prints(method, bits):
    assert read_method(repr(method)) == read_method(method.to_dict()) == method
    assert read_defence(f" bit_depth( bits = {bits} ) ") == sva.BitDepth(bits)


@given(st.text("BitDeph(bs=4),+[]'* -\0"))
def test_any_text_is_read_or_refused(text):
    for read in (read_defence, read_method, lambda text: read_spec([text])):
        try:
            assert read(text)
        except ValueError as error:
            assert "\n" not in str(error)


def test_a_spec_from_options():
    fields = read_spec(["crop=112, resize=[128, 171]", "Frame-Rate=False", "sampling=authors"])
    assert fields == {"crop": 112, "resize": [128, 171], "frame_rate": False, "sampling": "authors"}
