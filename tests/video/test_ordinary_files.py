"""Files that every player shows are read as it shows them, and only those cut off are refused."""

from fractions import Fraction

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sva_jax as sva
from sva_jax.video.clips import sample_clips
from sva_jax.video.timing import Timing
from sva_jax.video.writing import write_footage
from tests.video.recording import noise, record, remux, sound_of

SPEC = sva.ClipSpec(num_frames=4, stride=1, frame_rate=15, resize=16, crop=16)


def sampled(path):
    return sample_clips(path, [SPEC])[0]


def test_the_default_track_is_read_though_it_is_second(tmp_path):
    with av.open(str(tmp_path / "v.mp4"), "w") as file:
        tracks = [file.add_stream("mpeg4", 30, width=side, height=side) for side in (32, 16)]
        tracks[1].disposition = av.stream.Disposition.default
        for track, frames in zip(tracks, (noise(1, 32), noise(20)), strict=True):
            for frame in [*map(av.VideoFrame.from_ndarray, frames), None]:
                file.mux(track.encode(frame))
    assert sampled(tmp_path / "v.mp4").footage.length == 20


def test_the_rate_comes_from_the_timestamps(tmp_path):
    jittery = np.arange(60) * 1000 / 30 + np.random.default_rng(0).uniform(0, 9, 60)
    browser = record(tmp_path / "v.webm", noise(60), "libvpx", rate=1000, stamps=jittery)
    reordered = record(tmp_path / "v.h264", noise(1).repeat(60, 0), "libx264")

    def at_twice_the_rate(number, packet):
        packet.time_base, packet.pts, packet.dts = Fraction(1, 60), 2 * number, 2 * number
        return packet

    for path in (browser, reordered, remux(reordered, tmp_path / "v.avi", at_twice_the_rate)):
        clip = sampled(path)
        assert clip.footage.timing.frame_rate == pytest.approx(30, 0.01), path.name
        assert clip.source_frames.tolist() == [26, 28, 30, 32], path.name


def test_a_varying_rate_is_sampled_by_the_clock(tmp_path):
    stamps = [*range(0, 200, 10), *range(200, 2001, 200)]  # 100 frames a second, and then 5
    clip = sampled(record(tmp_path / "v.mkv", noise(30), stamps=stamps))
    assert clip.source_frames.tolist() == [23, 23, 24, 24]  # at 0.87, 0.93, 1 and 1.07 seconds


@settings(max_examples=100)
@given(st.sampled_from([10, 12.5, 24000 / 1001, 25, 30000 / 1001, 30, 60]), st.integers(40, 999))
def test_a_steady_rate_keeps_the_publishers_rule_though_times_are_rounded(rate, length):
    frames, _ = Timing.steady(length, rate).frames_for(SPEC)
    assert frames.tolist() == SPEC.source_frames(length, rate).tolist()


def test_a_bad_packet_or_a_missing_first_keyframe_costs_only_its_frames(tmp_path):
    def spoil(number, packet):
        if number == 9:
            packet.update(b"\xff" * packet.size)
        return packet

    h264 = record(tmp_path / "a.mp4", noise(30), "libx264", gop_size=1)
    vp8 = record(tmp_path / "a.webm", noise(1).repeat(30, 0), "libvpx", gop_size=10)
    for path, length in [
        (remux(h264, tmp_path / "b.mp4", spoil), 29),
        (remux(vp8, tmp_path / "b.webm", lambda n, packet: packet if n > 3 else None), 20),
    ]:
        with pytest.warns(UserWarning, match=f"{path.name} is damaged. The {length} frames"):
            sva.read_clip(path, SPEC)
    assert sampled(h264).footage.damage is None


def flat(path, yuv, **tags):
    frame = av.VideoFrame.from_ndarray(
        np.tile(np.uint8(yuv)[:, None, None], (1, 16, 16)), "yuv444p"
    )
    with av.open(str(path), "w") as file:
        stream = file.add_stream(
            "libx264", 25, {"crf": "0"}, width=16, height=16, pix_fmt="yuv444p"
        )
        for name, value in tags.items():
            setattr(stream.codec_context, name, value)
        file.mux([*stream.encode(frame), *stream.encode()])
    return path


def test_rare_colour_matrices_are_converted_or_named(tmp_path):
    red, green, blue = colour = np.array([200, 60, 30])
    ycgco = np.array([red + 2 * green + blue, 2 * green - red - blue, 2 * (red - blue)]) / 4
    path = flat(
        tmp_path / "v.mp4",
        (ycgco * (219, 224, 224) / 255).round() + np.array([16, 128, 128]),
        colorspace=8,
    )
    assert np.abs(sva.read_clip(path, SPEC) - colour).max() <= 3
    with pytest.raises(ValueError, match=r"colours that FFmpeg cannot convert \(matrix 10"):
        sva.read_clip(flat(path, (99, 99, 99), colorspace=10), SPEC)


def test_hdr_becomes_standard_range(tmp_path):
    """ITU-R BT.2408 puts white at 203 cd/m2, and BT.709 shows light to the power of 1 / 2.4."""
    light = (0.18 * 203 / 10000) ** 0.1593017578125
    pq = ((0.8359375 + 18.8515625 * light) / (1 + 18.6875 * light)) ** 78.84375
    tags = {"colorspace": 9, "color_primaries": 9, "color_trc": 16}
    grey = flat(tmp_path / "v.mp4", (round(16 + 219 * pq), 128, 128), **tags)
    assert np.abs(sva.read_clip(grey, SPEC) - 255 * 0.18 ** (1 / 2.4)).max() < 8 < 125 - 255 * pq


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("v.avi", "mpeg4", {"sound": ("mp2", 2)}),
        ("v.mkv", "ffv1", {"sound": ("mp2", 2), "stamps": np.arange(60) * 33 + 90_000}),
        ("v.mp4", "mpeg4", {"sound": ("aac", 2), "options": {"movflags": "faststart"}}),
        ("v.flv", "flv", {}),
        ("v.wmv", "wmv2", {}),
    ],
)
def test_a_video_cut_at_any_byte_is_nearly_whole_or_named(tmp_path, name, codec, options):
    content = (path := record(tmp_path / name, noise(60, 32), codec, **options)).read_bytes()
    assert (sampled(path).footage.length, sampled(path).footage.damage) == (60, None)
    refusals = 0
    for size in range(0, len(content), len(content) // 40):
        path.write_bytes(content[:size])
        try:
            assert sampled(path).footage.length >= 56
        except ValueError as error:
            assert name in str(error)
            refusals += 1
    assert refusals > 35


@pytest.mark.parametrize("name", ["v.mkv", "v.avi"])
def test_an_unfinished_download_of_the_full_size_is_cut_off(tmp_path, name):
    content = (path := record(tmp_path / name, noise(60))).read_bytes()
    path.write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))
    with pytest.raises(ValueError, match=r"cut off after about [45]"):
        sampled(path)


def test_sound_that_outlasts_the_picture_is_no_cut(tmp_path):
    footage = sampled(record(tmp_path / "v.mkv", noise(5), sound=("pcm_s16le", 3))).footage
    assert (footage.length, footage.damage) == (5, None)


@pytest.mark.parametrize(("name", "codec"), [("v.mkv", "pcm_s16le"), ("v.ts", "mp2")])
def test_saved_footage_keeps_its_sound_in_step(tmp_path, name, codec):
    stamps = np.arange(25) * 40 + 5000
    path = record(tmp_path / name, noise(25), "libx264", rate=25, stamps=stamps, sound=(codec, 1))
    write_footage(tmp_path / "saved.mkv", sampled(path).footage)
    (before, delay), (after, new_delay) = sound_of(path), sound_of(tmp_path / "saved.mkv")
    assert before.any() and np.array_equal(before, after)
    assert new_delay == pytest.approx(delay, abs=2e-3)


@pytest.mark.slow
def test_a_real_avi_whose_sound_runs_ahead_is_not_whole_once_cut(real_clips, tmp_path):
    whole = min((real_clips / "ucf101").glob("*/*.avi"))
    content, length = whole.read_bytes(), sampled(whole).footage.length
    for percent in range(5, 100):
        (tmp_path / "v.avi").write_bytes(content[: len(content) * percent // 100])
        try:
            assert sampled(tmp_path / "v.avi").footage.length >= 0.95 * length
        except ValueError as error:
            assert "cut off" in str(error)
