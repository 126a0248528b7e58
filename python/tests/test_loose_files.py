"""`format="files"`: folders of pictures, sound or anything else."""

import pytest
from rows import rows_of
from s3_server import s3_server

import croupier
from croupier.torch import Loader

PICTURES = ["cat/1.jpg", "cat/2.png", "test_tube/1.jpg", "train/1.jpg"]
EXPECTED = [
    {"path": path, "bytes": path.encode(), "label": label}
    for path, label in zip(PICTURES, [0, 0, 1, 2], strict=True)
]


def folder_with(folder, paths):
    for path in paths:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(path)
    return folder


def test_each_file_is_a_record_and_its_folder_its_label(tmp_path):
    folder_with(tmp_path, [*PICTURES, "README.md", "cat/.DS_Store", "cat/Thumbs.db"])
    with pytest.warns(croupier.CroupierWarning, match="passed over.*README"):
        assert rows_of(tmp_path, format="files") == EXPECTED
    batch = Loader(tmp_path / "*/*.jpg", 3, format="files", columns=["label"]).peek()
    assert {key: it.tolist() for key, it in batch.items()} == {"label": [0, 1, 2]}


def test_files_in_a_store_give_the_same_rows(tmp_path, monkeypatch):
    with s3_server(tmp_path) as s3:
        for name, value in s3.variables.items():
            monkeypatch.setenv(name, value)
        for path in PICTURES:
            s3.put(f"pictures/{path}", path.encode())
        assert rows_of("s3://data/pictures", format="files") == EXPECTED


def test_files_at_other_depths_have_no_label(tmp_path):
    folder_with(tmp_path, ["a.py", "b/c.txt"])
    (tmp_path / "b/empty").touch()
    rows = rows_of(tmp_path, format="files")
    assert rows[1:] == [{"path": "b/c.txt", "bytes": b"b/c.txt"}, {"path": "b/empty", "bytes": b""}]
    with pytest.raises(croupier.InvalidArgument, match="label only if"):
        rows_of(tmp_path, format="files", columns=["label"])


@pytest.mark.parametrize(
    ("paths", "options", "words"),
    [
        (PICTURES, {}, "give the format files"),
        (["a.wav", "b.wav"], {}, "give the format files"),
        ([*PICTURES, "labels.csv"], {"format": "files"}, "labels.csv; narrow the pattern"),
        ([*PICTURES, "cat/3.jpg.part"], {"format": "files"}, "unfinished download"),
        (["train/a/1.jpg", "val/a/1.jpg"], {"format": "files"}, "give split"),
        (
            ["train/a/1.jpg", "train/b/1.jpg", "train/c/1.jpg", "val/a/1.jpg", "val/c/1.jpg"],
            {"format": "files", "split": "val"},
            'one label would mean "c" here and "b"',
        ),
    ],
)
def test_a_folder_that_would_give_wrong_rows_is_refused(tmp_path, paths, options, words):
    with pytest.raises(croupier.InvalidArgument, match=words):
        rows_of(folder_with(tmp_path, paths), **options)


def test_a_split_that_is_named_alone_has_the_labels_of_those_beside_it(tmp_path):
    classes = {"train": "abc", "val": "ac", "dev": "ab", "test": "0"}
    folder_with(tmp_path, [f"{it}/{name}/1.jpg" for it, names in classes.items() for name in names])
    with pytest.raises(croupier.InvalidArgument, match='no files of the class "b", and train'):
        rows_of(tmp_path / "val", format="files")
    assert len(rows_of(tmp_path / "val", format="files", columns=["path", "bytes"])) == 2
    for split, labels in {"train": [0, 1, 2], "dev": [0, 1]}.items():
        assert [row["label"] for row in rows_of(tmp_path / split, format="files")] == labels


def test_a_shuffle_mixes_the_classes_as_a_uniform_one_does(tmp_path):
    folder_with(tmp_path, [f"{n // 200:02}/{n}.jpg" for n in range(20 * 200)])
    loader = Loader(tmp_path, 20, shuffle=True, format="files")
    batches = list(loader)
    assert len({path for batch in batches for path in batch["path"]}) == 4000
    # A uniform shuffle gives 12.8.
    assert 12.4 < sum(len(batch["label"].unique()) for batch in batches) / 200 < 13.3
    assert next(iter(loader))["path"] != batches[0]["path"]
