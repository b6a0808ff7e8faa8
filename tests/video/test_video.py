"""Reading and writing video files."""

import csv
import tracemalloc
from fractions import Fraction

import av
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sva_jax as sva
from sva_jax.video import clips, decoding
from sva_jax.video.clips import sample_clips
from sva_jax.video.resize import plan_resize
from sva_jax.video.survey import Survey
from sva_jax.video.timing import Timing

SPEC = sva.ClipSpec(num_frames=4, stride=2, resize=16, crop=16)


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)


def numbered(length, size=24):
    """Frame i is a flat grey of level i."""
    return np.broadcast_to(
        np.arange(length, dtype=np.uint8)[:, None, None, None], (length, size, size, 3)
    )


def encode(path, frames, configure=lambda stream: None):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 25, {"crf": "0"})
        codec = stream.codec_context
        codec.height, codec.width, codec.pix_fmt = (
            frames[0].height,
            frames[0].width,
            "yuv444p",
        )
        configure(stream)
        for frame in [*frames, None]:
            container.mux(stream.encode(frame))
    return path


@pytest.mark.parametrize("name", ["a.mkv", "100% #1 [é] $x:%d.MKV", "a.avi", "a.mp4"])
def test_a_saved_clip_reads_back_unchanged(tmp_path, name):
    clip = noise(4, 15, 15)
    sva.write_clip(tmp_path / name, clip)
    spec = sva.ClipSpec(num_frames=4, stride=2, resize=20, crop=15, sampling="authors")
    assert (sva.read_clip(tmp_path / name, spec) == clip).all()
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize(
    ("length", "expected"),
    [(21, [7, 9, 11, 13]), (7, [0, 2, 4, 6]), (6, [0, 2, 3, 5]), (2, [0, 0, 1, 1]), (1, [0] * 4)],
)
def test_frames_come_from_the_middle_or_spread_over_a_short_video(tmp_path, length, expected):
    sva.write_clip(tmp_path / "v.mkv", numbered(length))
    sampled = sample_clips(tmp_path / "v.mkv", [SPEC])[0]
    assert sampled.source_frames.tolist() == expected
    assert (sampled.clip == numbered(length, 16)[expected]).all()


@pytest.mark.parametrize("guess", [1, 4, 20, 500])
def test_a_wrong_guess_of_the_length_changes_nothing(tmp_path, monkeypatch, guess):
    sva.write_clip(tmp_path / "v.mkv", numbered(21, 16))
    monkeypatch.setattr(clips, "survey", lambda path: Survey(Timing.steady(guess, 50), 1, False))
    assert sva.read_clip(tmp_path / "v.mkv", SPEC)[:, 0, 0, 0].tolist() == [7, 9, 11, 13]


@given(
    st.integers(1, 500),
    st.integers(1, 40),
    st.integers(1, 9),
    st.sampled_from(["centre", "authors"]),
)
def test_source_frames_are_in_order_and_in_range(length, count, stride, sampling):
    frames = sva.ClipSpec(num_frames=count, stride=stride, sampling=sampling).source_frames(length)
    assert len(frames) == count and frames[0] >= 0 and frames[-1] < length
    assert (np.diff(frames) >= 0).all()


def test_publishers_sampling_rules():
    at_15_fps = sva.ClipSpec(num_frames=4, stride=1, frame_rate=15)
    assert at_15_fps.source_frames(26, frame_rate=25).tolist() == [10, 11, 13, 15]
    assert sva.ClipSpec(num_frames=4, sampling="authors").source_frames(15).tolist() == [
        1,
        4,
        7,
        10,
    ]


def test_a_resized_clip_is_rounded_to_the_nearest_level(tmp_path):
    spec, picture = sva.ClipSpec(num_frames=1, resize=20, crop=20), noise(50, 50)
    sva.write_clip(tmp_path / "v.mkv", picture[None])
    exact = jax.image.resize(np.float32(picture), (20, 20, 3), "linear")
    assert np.abs(sva.read_clip(tmp_path / "v.mkv", spec)[0] - exact).max() < 0.51


@pytest.mark.parametrize("antialias", [True, False])
@pytest.mark.parametrize(("size", "resized"), [((50, 80), (20, 32)), ((15, 10), (30, 20))])
def test_the_resize_is_bilinear_and_differentiable(size, resized, antialias):
    picture = noise(*size).astype(np.float32)
    resize = plan_resize(sva.ClipSpec(resize=20, crop=16, antialias=antialias), *size)
    top, left = ((side - 16) // 2 for side in resized)

    def reference(x):
        return jax.image.resize(x, (*resized, 3), "linear", antialias)[top:, left:][:16, :16]

    np.testing.assert_allclose(resize(picture), reference(picture), atol=2e-3)
    ours, theirs = (
        jax.grad(lambda x, f=f: jnp.square(f(x)).sum())(picture) for f in (resize, reference)
    )
    np.testing.assert_allclose(ours, theirs, atol=2e-2)


@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
@pytest.mark.parametrize("mirrored", [False, True])
def test_rotation_and_mirroring(tmp_path, degrees, mirrored):
    stored = noise(4, 4).repeat(4, 0).repeat(4, 1)
    frames = [av.VideoFrame.from_ndarray(stored)]
    path = encode(
        tmp_path / "v.mp4", frames, lambda s: s.set_display_rotation(degrees, hflip=mirrored)
    )
    shown = np.rot90(stored, degrees // 90)[:, :: -1 if mirrored else 1]
    assert np.abs(sva.read_clip(path, SPEC)[0] - shown.astype(int)).max() <= 3


@pytest.mark.parametrize(
    ("matrix", "red", "blue"), [(1, 0.2126, 0.0722), (6, 0.299, 0.114), (9, 0.2627, 0.0593)]
)
@pytest.mark.parametrize("full_range", [False, True])
def test_colour_matrix_and_range(tmp_path, matrix, red, blue, full_range):
    colour = np.array([200, 60, 30])
    luma = colour @ [red, 1 - red - blue, blue]
    yuv = np.array([luma, (colour[2] - luma) / (2 - 2 * blue), (colour[0] - luma) / (2 - 2 * red)])
    yuv = yuv + (0, 128, 128) if full_range else yuv * (219, 224, 224) / 255 + (16, 128, 128)  # noqa: RUF005
    planes = np.tile(yuv.round().astype(np.uint8)[:, None, None], (1, 16, 16))

    def tag(stream):
        stream.codec_context.colorspace, stream.codec_context.color_range = matrix, 1 + full_range

    path = encode(tmp_path / "v.mp4", [av.VideoFrame.from_ndarray(planes, "yuv444p")], tag)
    assert np.abs(sva.read_clip(path, SPEC) - colour).max() <= 2


def test_wide_pixels_are_stretched(tmp_path):
    stored = np.zeros((16, 16, 3), np.uint8)
    stored[:, 4:12] = 255  # the middle half, which fills the crop once it is twice as wide

    def widen(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    path = encode(tmp_path / "v.mp4", [av.VideoFrame.from_ndarray(stored)] * 4, widen)
    assert sva.read_clip(path, SPEC)[:, :, 1:-1].min() > 250


def test_a_long_video_is_not_held_in_memory(tmp_path):
    sva.write_clip(tmp_path / "v.mkv", np.zeros((2000, 64, 64, 3), np.uint8))  # 25 MB
    tracemalloc.start()
    sva.read_clip(tmp_path / "v.mkv", SPEC)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2e6


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("v.mp4", b"", "is empty"),
        ("v.mp4", bytes(range(256)) * 9, "damaged or is not a video"),
        ("notes.txt", b"some text\n" * 200, "no video stream|not a video"),
        ("missing.mp4", None, "no video file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_broken_files_are_named(tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises((ValueError, FileNotFoundError), match=message) as error:
        sva.read_clip(tmp_path / name, SPEC)
    assert name in str(error.value)


def test_a_refused_clip_leaves_the_old_file(tmp_path):
    (tmp_path / "v.mkv").write_text("old")
    with pytest.raises(ValueError, match="uint8"):
        sva.write_clip(tmp_path / "v.mkv", noise(2, 8, 8) / 255)
    assert (tmp_path / "v.mkv").read_text() == "old"


@pytest.mark.parametrize(
    "fault", [{"crop": 300}, {"stride": 0}, {"num_frames": 2.5}, {"num_frames": 10**6}]
)
def test_impossible_specs_are_refused(fault):
    with pytest.raises(ValueError, match=r"crop|stride|num_frames|limit"):
        sva.ClipSpec(**fault)


def _index(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def shown_by_ffmpeg(path, number, width, height):
    """One frame at this size, through FFmpeg's own filters."""
    with decoding.open_video(path) as stream:
        frame = next(f for i, f in enumerate(stream.container.decode(stream)) if i == number)
        graph = av.filter.Graph()
        turn = {0: ("null",), 90: ("transpose", "cclock"), -90: ("transpose", "clock")}[
            frame.rotation
        ]
        to_sdr = "out_transfer=bt709:out_primaries=bt709:intent=relative_colorimetric"
        filters = [
            turn,
            ("scale", to_sdr if frame.color_trc == 16 else ""),
            ("format", "rgb24"),
            ("scale", f"{width}:{height}:flags=bilinear"),
        ]
        nodes = [graph.add(*arguments) for arguments in [*filters, ("buffersink",)]]
        graph.link_nodes(graph.add_buffer(template=stream), *nodes).configure()
        graph.push(frame)
        return graph.pull().to_ndarray(format="rgb24")


@pytest.mark.slow
def test_awkward_real_videos_look_as_a_player_shows_them(real_clips):
    spec = sva.ClipSpec(num_frames=8, stride=1, resize=64, crop=64)
    for row in _index(real_clips / "awkward" / "index.csv"):
        path = real_clips / "awkward" / row["file"]
        if row["frames"] == "0":
            with pytest.raises(ValueError, match="only audio"):
                sva.read_clip(path, spec)
            continue
        sampled = sample_clips(path, [spec])[0]
        assert sampled.footage.length == int(row["frames"]), path.name
        height, width = spec.resized(int(row["display_height"]), int(row["display_width"]))
        shown = shown_by_ffmpeg(path, sampled.source_frames[3], width, height)
        shown = shown[round((height - 64) / 2) :, round((width - 64) / 2) :][:64, :64]
        assert np.abs(sampled.clip[3] - shown.astype(int)).mean() < 1.5, path.name


@pytest.mark.slow
def test_dataset_clips_have_their_true_length(real_clips):
    for row in _index(real_clips / "index.csv"):
        assert sample_clips(real_clips / row["path"], [SPEC])[0].footage.length == int(
            row["frames"]
        )
