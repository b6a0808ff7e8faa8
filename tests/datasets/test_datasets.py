"""Dataset layouts and the text files that describe them."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import sva_jax as sva
from sva_jax.datasets.labels import match_classes
from sva_jax.datasets.loading import load, stratified_sample
from sva_jax.datasets.motions import draw_motions
from sva_jax.datasets.videos import Generated, Video
from sva_jax.models.zoo import ZOO
from sva_jax.runs.data_config import DataConfig


def make(root, files):
    """Files by name; a list makes empty ones."""
    for name, text in (files if isinstance(files, dict) else dict.fromkeys(files, "")).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text.encode())
    return root


def listed(**options):
    return [(video.name, video.label, video.exists) for video in DataConfig(**options).videos()]


def test_class_folders(tmp_path):
    make(tmp_path, ["b/x/1.MP4", "a [1]/#2.avi", "b/._1.mp4", "b/notes.txt", ".git/3.mp4"])
    (tmp_path / "b" / "loop").symlink_to(tmp_path)
    assert listed(root=tmp_path) == [("a [1]/#2.avi", "a [1]", True), ("b/x/1.MP4", "b", True)]
    with pytest.raises(ValueError, match=r"stray\.mp4 is not in a class folder"):
        listed(root=make(tmp_path, ["stray.mp4"]))


def test_ucf101_flat_with_its_odd_name(tmp_path):
    lines = "HandstandPushups/v_HandStandPushups_g01_c01.avi\r\nArchery/v_Archery_g01_c01.avi\r\n"
    make(tmp_path, {"lists/testlist02.txt": lines, "UCF101/v_HandstandPushups_g01_c01.avi": ""})
    assert listed(kind="ucf101", root=tmp_path, splits=tmp_path / "lists", fold=2) == [
        ("Archery/v_Archery_g01_c01.avi", "Archery", False),
        ("UCF101/v_HandstandPushups_g01_c01.avi", "HandstandPushups", True),
    ]


def test_hmdb51_flags_and_odd_names(tmp_path):
    names = ["#1_(a)[b];c&d!.avi", "train.avi", "unused.avi"]
    lines = "".join(f"{name} {flag} \n" for name, flag in zip(names, (2, 1, 0), strict=True))
    make(make(tmp_path, {"s/ride_bike_test_split1.txt": lines}), [f"ride_bike/{n}" for n in names])
    options = {"kind": "hmdb51", "root": tmp_path, "splits": tmp_path / "s"}
    assert listed(**options) == [(f"ride_bike/{names[0]}", "ride_bike", True)]
    assert listed(**options, split="train") == [("ride_bike/train.avi", "ride_bike", True)]


@pytest.mark.parametrize("separator", ",;\t")
def test_kinetics_flat_in_folders_by_bare_id_and_replaced(tmp_path, separator):
    rows = ["Val", "", "Label,youtube_id,time_start,time_end,split", '"a b",-_a,1.0,11.0,val']
    rows += ["c,bb,2,12,val", "c,cc,3,13,val", "c,dd,4,14,val", ",,,,"]
    files = ["-_a_000001_000011.mp4", "c/bb.mp4", "cc_000003_000013.mp4"]
    files.append(f"replacement/{files[2]}")
    make(make(tmp_path, files), {"val.csv": "\r\n".join(rows).replace(",", separator)})
    assert listed(kind="kinetics400", root=tmp_path, splits=tmp_path / "val.csv") == [
        (files[0], "a b", True),
        (files[1], "c", True),
        ("dd_000004_000014.mp4", "c", False),
        (files[3], "c", True),
    ]


@pytest.mark.parametrize("kind", ["ucf101", "hmdb51"])
def test_a_listed_video_is_never_another_classs_of_the_same_name(tmp_path, kind):
    make(tmp_path, ["v/x/left/001.mkv", "v/x/Up/001.mp4", "v/x/up/002.mkv"])
    make(tmp_path, {"testlist01.txt": "left/001.mkv\nleft/002.mkv\nup/001.mkv"})
    make(
        tmp_path,
        {"left_test_split1.txt": "001.mkv 2\n002.mkv 2", "up_test_split1.txt": "001.mkv 2"},
    )
    assert listed(kind=kind, root=tmp_path / "v", splits=tmp_path) == [
        ("left/002.mkv", "left", False),
        ("x/Up/001.mp4", "up", True),
        ("x/left/001.mkv", "left", True),
    ]
    with pytest.raises(ValueError, match=r"Nothing tells which video is .*001\.mkv"):
        listed(kind=kind, root=make(tmp_path / "flat", ["001.mkv"]), splits=tmp_path)


def test_videos_count_whatever_their_suffix(tmp_path):
    names = [f"a/v{suffix}" for suffix in (".3g2", ".h264", ".m2ts", ".mxf", ".vob")]
    make(tmp_path, [*names, "a/v.json", "a/v.jpg"])
    sva.write_clip(tmp_path / "a/v.mkv", np.zeros((2, 8, 8, 3), np.uint8))
    (tmp_path / "a/v.mkv.bak").hardlink_to(tmp_path / "a/v.mkv")
    (tmp_path / "a/v.mkv").rename(tmp_path / "a/w.cam")
    assert [name for name, *_ in listed(root=tmp_path)] == [*names, "a/w.cam"]
    make(
        tmp_path,
        {
            "a/id_000001_000011.mp4.mkv": "",
            "k.csv": "label,youtube_id,time_start,time_end\na,id,1,11",
        },
    )
    assert listed(kind="kinetics400", root=tmp_path, splits=tmp_path / "k.csv") == [
        ("a/id_000001_000011.mp4.mkv", "a", True)
    ]


def test_folders_of_frames_in_every_layout(tmp_path):
    root, spec = (
        tmp_path / "v",
        sva.ClipSpec(num_frames=3, stride=2, resize=4, crop=4, frame_rate=25),
    )
    for folder, pattern in [("left/take 1", "img_{:05}.png"), ("up/b", "{}.PNG")]:
        (root / folder).mkdir(parents=True)
        for number in range(1, 14):
            Image.new("RGB", (6, 4), (number, 0, 0)).save(root / folder / pattern.format(number))
        make(root / folder, ["flow_x_00001.jpg", "flow_x_00002.jpg", "n_frames", "._1.png"])
    make(
        tmp_path,
        {"l.txt": "Split 1\nleft/take 1 13 0\nup/b 13 1\nup/gone 9 1", "c.txt": "left\nup"},
    )
    make(tmp_path, {"testlist01.txt": "left/take 1.avi\nup/b.avi"})
    as_list = {
        "kind": "list",
        "splits": tmp_path / "l.txt",
        "classes": tmp_path / "c.txt",
        "label_base": 0,
    }
    for options in ({}, as_list, {"kind": "ucf101", "splits": tmp_path}):
        videos = [video for video in DataConfig(root=root, **options).videos() if video.exists]
        assert [video[:2] for video in videos] == [("left/take 1", "left"), ("up/b", "up")]
        assert all(v.sample([spec])[0].clip[:, 0, 0, 0].tolist() == [5, 7, 9] for v in videos)
    faster = DataConfig(root=root, frame_rate=50).videos()[0]
    assert faster.sample([spec])[0].clip[:, 0, 0, 0].tolist() == [3, 7, 11]
    with pytest.raises(ValueError, match="cut off after about 47%"):
        faster._replace(listed_length=30).sample([spec])
    with pytest.raises(ValueError, match=r"one series.*\*\.png, b\*\.png"):
        sva.read_clip(make(root / "up/b", ["b1.png"]), spec)


@given(st.lists(st.integers(1, 6), min_size=1, max_size=5), st.integers(1, 30), st.integers(0, 9))
def test_a_sample_is_stratified_nested_and_blind_to_order(sizes, count, seed):
    videos = [Video(f"{c}/{i}", c, None) for c, size in enumerate(sizes) for i in range(size)]
    sample = stratified_sample(videos, count, seed)
    taken = Counter(video.label for video in sample)
    assert len(set(sample)) == min(count, len(videos))
    assert all(taken[c] >= min(size, max(taken.values()) - 1) for c, size in enumerate(sizes))
    assert set(sample) <= set(stratified_sample(videos[::-1], count + 1, seed))


def test_the_seed_changes_the_sample():
    videos = [Video(str(i), i % 20, None) for i in range(100)]
    first, second = ({video.label for video in stratified_sample(videos, 5, s)} for s in (0, 1))
    assert first != second


def test_prefetching_is_bounded():
    decoded, spec = [], sva.ClipSpec(num_frames=1, resize=2, crop=2)
    videos = [
        Video("v", 0, Generated(lambda: decoded.append(1) or np.zeros((1, 2, 2, 3), np.uint8), ""))
    ] * 200
    for count, _ in enumerate(load(videos, range(200), [spec], prefetch=3), 1):
        assert len(decoded) <= count + 4
    assert count == 200


@pytest.mark.slow
def test_the_official_split_files(real_clips):
    def counts(kind, splits):
        videos = DataConfig(
            kind=kind, root=real_clips / kind, splits=real_clips / "splits" / splits
        ).videos()
        return len(videos), sum(video.exists for video in videos), {v.label for v in videos}

    total, present, classes = counts("ucf101", "ucf101")
    assert (total, present, len(classes)) == (3783, 16, 101)
    assert len(match_classes(classes, ZOO["i3d"].class_names, {})) == 22
    assert counts("hmdb51", "hmdb51")[:2] == (9 * 30, 3)
    assert counts("kinetics400", "kinetics400/val_these_clips.csv")[:2] == (7, 7)


@pytest.mark.slow
@pytest.mark.tfds
def test_a_real_tfds_dataset(tfds, tmp_path):
    clips, labels = draw_motions(ZOO["demo"].preprocessing.spec, 3)

    class Motions(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            video = tfds.features.Video((None, 32, 32, 3))
            label = tfds.features.ClassLabel(names=ZOO["demo"].class_names)
            features = tfds.features.FeaturesDict({"video": video, "label": label})
            return tfds.core.DatasetInfo(builder=self, features=features)

        def _split_generators(self, manager):
            return {"test": self._generate_examples()}

        def _generate_examples(self):
            for index, (clip, label) in enumerate(zip(clips, labels, strict=True)):
                yield index, {"video": list(clip), "label": label}

    config = tfds.download.DownloadConfig(try_download_gcs=False)
    for name in ("array_record", "tfrecord"):
        Motions(data_dir=tmp_path / name, file_format=name).download_and_prepare(
            download_config=config
        )
    videos = DataConfig(kind="tfds", root=tmp_path / "array_record", builder="motions").videos()
    assert sorted(video.label for video in videos) == ["left", "right", "up"]
    for video in videos:
        expected = clips[ZOO["demo"].class_names.index(video.label)]
        assert (video.sample([ZOO["demo"].preprocessing.spec])[0].clip == expected).all()
    with pytest.raises(
        ValueError, match=r"apache-beam.*tfds build motions --file_format=array_record"
    ):
        DataConfig(kind="tfds", root=tmp_path / "tfrecord").videos()
