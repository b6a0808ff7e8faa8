"""Dataset layouts and the text files that describe them."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sva_jax as sva
from sva_jax.datasets.labels import match_classes, read_mapping
from sva_jax.datasets.loading import load, stratified_sample
from sva_jax.datasets.text import read_class_names, read_video_list
from sva_jax.datasets.videos import Video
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


def test_the_label_base_is_explicit_and_checked(tmp_path):
    make(tmp_path, {"a b.mp4": "", "l.txt": "a b.mp4 300 1\nc.mp4 2\n", "c.txt": "1 x\n2 y z\n"})
    options = {"kind": "list", "root": tmp_path, "splits": tmp_path / "l.txt"}
    named = listed(**options, label_base=1, classes=tmp_path / "c.txt")
    assert named == [("a b.mp4", "x", True), ("c.mp4", "y z", False)]
    assert [label for _, label, _ in listed(**options, label_base=1, classes="model")] == [0, 1]
    with pytest.raises(ValueError, match="needs label_base"):
        listed(**options, classes="model")
    with pytest.raises(ValueError, match=r"line 2.*out of range. Is label_base = 0 right"):
        listed(**options, label_base=0, classes=tmp_path / "c.txt")


saving = st.fixed_dictionaries({
    "separator": st.sampled_from([" ", ",", ";", "\t", " , "]),
    "ending": st.sampled_from(["\n", "\r\n", "\r", "\n\n", " \n", "\n;;\n"]),
    "encoding": st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    "above": st.sampled_from([[], ["path{}label"], ["Split 1", "", "File{}Class"]]),
    "quote": st.sampled_from(["", '"']),
})  # fmt: skip


def save(path, rows, separator, ending, encoding, above, quote):
    lines = [line.format(separator) for line in above]
    lines += [separator.join(f"{quote}{cell}{quote}" for cell in row) for row in rows]
    path.write_bytes(ending.join(lines).encode(encoding))
    return path


@given(
    st.lists(
        st.tuples(
            st.from_regex(r"[a-z#][a-z0-9 /#(é]{0,9}\.(mp4|AVI)", fullmatch=True),
            st.integers(0, 999),
        ),
        min_size=1,
        max_size=4,
    ),
    saving,
)
def test_lists_read_the_same_however_they_are_saved(tmp_path, rows, style):
    entries = read_video_list(save(tmp_path / "list.txt", rows, **style))
    assert [(entry.name, *entry.numbers) for entry in entries] == rows


@given(saving)
def test_mappings_and_class_lists_too(tmp_path, style):
    rows = [("Biking", "riding a bike"), ("PlayingCello", "Playing_Cello"), ("Other", "zumba")]
    classes = ["biking", "PlayingCello", "Archery", "Unmatched"]
    mapping = read_mapping(save(tmp_path / "map.csv", rows, **style), classes)
    matches = match_classes(classes, ("archery", "playing cello", "riding a bike"), mapping)
    assert matches == {"biking": 2, "PlayingCello": 1, "Archery": 0}
    numbered = list(enumerate(["a b", "c", "d", "e", "f"], 1))
    assert read_class_names(save(tmp_path / "classes.txt", numbered, **style)) == dict(numbered)


@given(st.binary(max_size=60) | st.text(max_size=60).map(lambda text: text.encode(errors="ignore")))
def test_any_bytes_are_read_or_named(tmp_path, content):
    (path := tmp_path / "file").write_bytes(b"a.mp4 1\n" + content)
    for read in (read_video_list, read_class_names, lambda path: read_mapping(path, ["a.mp4"])):
        try:
            assert list(read(path))
        except ValueError as error:
            assert str(path) in str(error)


@pytest.mark.parametrize(
    "heading", ["", "class\n", "Label name\n", "Kinetics classes\n\n", "# mine\n"]
)
def test_a_heading_does_not_shift_plain_class_names(tmp_path, heading):
    make(tmp_path, {"c.txt": f"{heading}abseiling\nair drumming\n"})
    assert read_class_names(tmp_path / "c.txt") == ["abseiling", "air drumming"]


def test_a_bad_line_or_target_is_named(tmp_path):
    make(tmp_path, {"l.txt": "a.mp4 1\nb.mp4 walking\n", "m.csv": "Biking,riding a bkie,checked\n"})
    with pytest.raises(ValueError, match=r"line 2 \('b.mp4 walking'\)"):
        list(read_video_list(tmp_path / "l.txt"))
    mapping = read_mapping(tmp_path / "m.csv", ["Biking"])
    with pytest.raises(ValueError, match=r"line 1.*nearest are 'riding a bike'"):
        match_classes(["Biking"], ZOO["i3d"].class_names, mapping)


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
    videos = [Video("v", 0, lambda: decoded.append(1) or np.zeros((1, 2, 2, 3), np.uint8))] * 200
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
    from tests import toys

    clips, labels = toys.motion_clips(ZOO["demo"].preprocessing.spec, 3)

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
    with pytest.raises(ValueError, match="--file_format=array_record"):
        DataConfig(kind="tfds", root=tmp_path / "tfrecord").videos()
