"""Lists, class files and mappings: the right labels, or a message that names the line."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sva_jax as sva
from sva_jax.datasets.class_files import read_class_list
from sva_jax.datasets.labels import match_classes, read_mapping
from sva_jax.datasets.lists import read_video_list
from sva_jax.models.zoo import ZOO
from sva_jax.runs.data_config import DataConfig
from tests.datasets.test_datasets import make

NAMES = ["left", "right", "up and away"]
UNNAMED = ["0", "1", "2"]


def labels(root, lines, classes=None, known=(NAMES,), base=0, **options):
    make(root, {"l.txt": lines, "c.txt": classes or ""})
    (root / "a.mkv").touch()
    classes = "model" if classes is None else root / "c.txt"
    options |= {"kind": "list", "root": root, "label_base": base, "classes": classes}
    return [video.label for video in DataConfig(splits=root / "l.txt", **options).videos(known)]


def names_in(root, text, model_classes=UNNAMED):
    return read_class_list(make(root, {"c.txt": text}) / "c.txt", model_classes)


def test_the_label_base_is_explicit_and_checked(tmp_path):
    lines, classes = "a.mkv 300 1\nb c.mp4 200 2\n", "1 x\n2 y z\n"
    assert labels(tmp_path, lines, classes, base=1) == ["x", "y z"]
    assert labels(tmp_path, lines, base=1) == [0, 1]
    assert labels(tmp_path, "a.mkv 9\nb.mkv 5", "5,x\n9,y") == ["y", "x"]
    with pytest.raises(ValueError, match="needs label_base"):
        DataConfig(kind="list", root=tmp_path, splits=tmp_path, classes="model")
    with pytest.raises(ValueError, match=r"line 2.*out of range. Is label_base = 0 right"):
        labels(tmp_path, lines, classes)


@pytest.mark.parametrize(
    "lines",
    [
        "path,label,frames\na.mkv,2,1\nb.mkv,0,1",
        "My list\nLabel;Frames;Video\n2;1;a.mkv\n0;1;b;c.mkv",
        "file frames class\na.mkv 1 2\nb c.mkv 1 0",
        ",name,video_path,label,label_id\n0,x,a.mkv,up,2.0\n1,y,b.mkv,left,0.0",
        "a.mkv 40 2\nb.mkv 1 0\nb.mkv 77 0",
    ],
)
def test_a_label_is_found_by_the_header_or_by_what_can_be_one(tmp_path, lines):
    assert labels(tmp_path, lines) == [2, 0]


@pytest.mark.parametrize(
    ("lines", "line"),
    [
        ("a.mkv 0 2", 1),
        ("a.mkv 1 2\nb.mkv 2 0", 1),
        ("a.mkv 1\nb.mkv 0 2", 2),
        ("a.mkv 0 1 2", 1),
        ("path label\na.mkv 0 2\nb.mkv 1", 2),
        ("path,label1,label2\na.mkv,0,2", 1),
        ('path,label\nb.mkv,1\na.mkv,"0,2"', 3),
        ("a.mkv 1\nb.mp4 walking", 2),
    ],
)
def test_several_labels_or_none_are_refused_by_line(tmp_path, lines, line):
    with pytest.raises(ValueError, match=rf"l\.txt, line {line} "):
        labels(tmp_path, lines)


def test_a_count_of_frames_that_could_be_a_label_is_checked_against_the_video(tmp_path):
    sva.write_clip(tmp_path / "a.mkv", np.zeros((30, 8, 8, 3), np.uint8))
    assert labels(tmp_path, "a.mkv 30 7", known=[ZOO["i3d"].class_names]) == [7]
    with pytest.raises(ValueError, match="only one label"):
        labels(tmp_path, "a.mkv 0 3", base=1)
    with pytest.raises(ValueError, match="not the video's count of frames"):
        labels(tmp_path, "a.mkv 12 7", known=[ZOO["i3d"].class_names])


def test_a_mapping_of_the_models_own_numbers_is_refused(tmp_path):
    with pytest.raises(ValueError, match="Give classes a file"):
        labels(tmp_path, "a.mkv 0", mapping=tmp_path / "m.csv")


@pytest.mark.parametrize("heading", ["Action", "class_id", "Kinetics-400", "Ours\n\nLabel names"])
def test_a_heading_never_shifts_the_labels(tmp_path, heading):
    text = "\n".join([heading, *NAMES])
    assert names_in(tmp_path, text, NAMES[::-1]) == NAMES
    assert labels(tmp_path, "a.mkv 0\nb.mkv 1", text) == NAMES[:2]
    with pytest.raises(ValueError, match=r"line 1 .*a class or a heading"):
        labels(tmp_path, "a.mkv 0\nb.mkv 1", text, known=[])


def test_folders_and_mappings_vouch_for_classes_but_not_for_headings(tmp_path):
    make(tmp_path, {"x/a.mkv": "", "m.csv": "class,theirs\nx,left\ny,right"})
    assert labels(tmp_path, "x/a.mkv 0\ny/b.mkv 1", "x\ny\nz") == ["x", "y"]
    with pytest.raises(ValueError, match="a class or a heading"):
        labels(tmp_path, "x/a.mkv 0\nx/b.mkv 1", "x\nu\nv")
    for classes in ("x\ny\nz", "class\nx\ny"):
        found = labels(tmp_path, "a.mkv 0\nb.mkv 1", classes, mapping=tmp_path / "m.csv")
        assert found == ["x", "y"]


@pytest.mark.parametrize("first", ["background", "applying labels"])
def test_a_first_class_that_the_model_lacks_is_never_dropped(tmp_path, first):
    text = "\n".join([first, *NAMES])
    assert labels(tmp_path, "a.mkv 0\nb.mkv 3", text) == [first, NAMES[2]]
    with pytest.raises(ValueError, match="a class or a heading"):
        labels(tmp_path, "a.mkv 0\nb.mkv 1", text)


def test_a_name_too_many_is_a_heading_only_if_it_reads_as_one(tmp_path):
    for heading in ("Action", "# mine", "Label names", "UCF101"):
        assert names_in(tmp_path, "\n".join([heading, *NAMES])) == NAMES
    with pytest.raises(ValueError, match=r"line 1 .*too many names"):
        names_in(tmp_path, "\n".join([*NAMES, "down"]))
    with pytest.raises(ValueError, match=r"has 3 classes, but .* names 2"):
        names_in(tmp_path, "left\nright")


@pytest.mark.parametrize(
    "names",
    [
        *([first, "b", "c"] for first in ("applying labels", "calling names", "label")),
        ["no hand", "1 finger", "2 fingers"],
        ["level 1", "level 2", "level 3"],
        ["pushing, then pulling", "7", "c"],
    ],
)
def test_names_that_look_like_headings_or_numbers_are_kept(tmp_path, names):
    text = "\n".join(names)
    assert names_in(tmp_path, text) == names
    assert labels(tmp_path, "a.mkv 0\nb.mkv 2", text, known=[]) == names[::2]
    assert labels(tmp_path, "a.mkv 0\nb.mkv 1", text, known=[names]) == names[:2]


@pytest.mark.parametrize(
    "text",
    [
        "up and away,2\nleft,0\nright,1",
        "right 2\nleft 1\nup and away 3",
        "0: left\n1: right\n2: up and away",
        "id;name;videos\n0;left;50\n1;right;70\n2;up and away;9",
        "name\tid\tnote\nleft\t1\tx\nright\t2\t\nup and away\t3\ty",
        "code,id,label\nn7,0,left\nn3,1,right\nn5,2,up and away",
        ",id,name\n0,1,left\n1,2,right\n2,3,up and away",
        json.dumps(NAMES),
        '{"right": 1, "\\"up and away\\"": "2", "left": 0}',
        '{"3": "up and away", "1": "left", "2": "right"}',
        '{"id2label": {"0": "left", "1": "right", "2": "up and away"}, "size": 3}',
    ],
)
def test_tables_and_json(tmp_path, text):
    assert names_in(tmp_path, text) == NAMES
    assert labels(tmp_path, "a.mkv 1\nb.mkv 3", text, base=1, known=[]) == NAMES[::2]


@pytest.mark.parametrize(
    "text",
    [
        "0,a\n0,b\n1,c",
        "0,a\nb\n1,c\n2,d\n3,e",
        "0,2,a\n1,0,b\n2,1,c",
        '{"a": 0, "b": 0, "c": 1}',
        '["a", 1, "c"]',
        '["a"',
    ],
)
def test_a_table_that_contradicts_itself_is_refused(tmp_path, text):
    with pytest.raises(ValueError, match=r"c\.txt"):
        names_in(tmp_path, text)


def test_a_class_that_lost_its_number_is_no_header(tmp_path):
    with pytest.raises(ValueError, match=r"line 1 .*has no whole number"):
        labels(tmp_path, "a.mkv 0\nb.mkv 1", "left,\nright,1\nup and away,2")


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


paths = st.from_regex(r"[a-z#][a-z0-9 /#(é]{0,9}\.(mp4|AVI)", fullmatch=True)


@settings(max_examples=100)
@given(st.lists(st.tuples(paths, st.integers(0, 999)), min_size=1, max_size=4), saving)
def test_lists_read_the_same_however_they_are_saved(tmp_path, rows, style):
    entries = read_video_list(save(tmp_path / "list.txt", rows, **style), lambda name: False)
    assert [(entry.name, *entry.numbers) for entry in entries] == rows


@settings(max_examples=100)
@given(saving, st.booleans())
def test_mappings_and_class_tables_too(tmp_path, style, name_first):
    rows = [("Biking", "riding a bike"), ("PlayingCello", "Playing_Cello"), ("Other", "zumba")]
    classes = ["biking", "PlayingCello", "Archery", "Unmatched"]
    mapping = read_mapping(save(tmp_path / "map.csv", rows, **style), classes)
    matches = match_classes(classes, ("archery", "playing cello", "riding a bike"), mapping)
    assert matches == {"biking": 2, "PlayingCello": 1, "Archery": 0}
    numbered = [row[:: -1 if name_first else 1] for row in enumerate(NAMES, 1)]
    assert read_class_list(save(tmp_path / "classes.txt", numbered, **style), UNNAMED) == NAMES


@settings(max_examples=200)
@given(st.binary(max_size=60) | st.text(' ,;\t\n"[{ab01.', max_size=30).map(str.encode))
def test_any_bytes_are_read_or_named(tmp_path, content):
    readers = (
        lambda path: read_video_list(path, lambda name: False),
        lambda path: read_class_list(path, UNNAMED),
        lambda path: read_mapping(path, ["a.mp4"]),
    )
    for start in (b"", b"a.mp4 1\n", b"path,label\n"):
        (path := tmp_path / "file").write_bytes(start + content)
        for read in readers:
            try:
                assert read(path)
            except ValueError as error:
                assert str(path) in str(error)


def test_a_mappings_bad_target_is_named(tmp_path):
    make(tmp_path, {"m.csv": "Biking,riding a bkie,checked\n"})
    mapping = read_mapping(tmp_path / "m.csv", ["Biking"])
    with pytest.raises(ValueError, match=r"line 1.*nearest are 'riding a bike'"):
        match_classes(["Biking"], ZOO["i3d"].class_names, mapping)
