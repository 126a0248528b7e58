"""`split=`, beside Hugging Face's own reading of the same names."""

import glob

import pytest
from datasets.data_files import get_data_patterns
from rows import rows_of

import croupier


def folder_with(folder, names):
    for name in names.split():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"name\n{name}\n")
    return folder


def read(data, split):
    return [row["name"] for row in rows_of(data, split=split)]


@pytest.mark.parametrize(
    "names",
    [
        "train.csv test.csv dev.csv",
        "my_train_1.csv my_train_2.csv a-valid.csv x/eval.csv",
        "train/a.csv train/b/c.csv training_extra/a.csv val/a.csv testing/0.csv",
        "data/train-00000-of-00001.csv data/train_sft-00000-of-00002.csv "
        "data/train_sft-00001-of-00002.csv data/random-00000-of-00001.csv",
        "a.csv b/contest.csv",
    ],
)
def test_each_split_has_the_files_that_hugging_face_gives_it(tmp_path, names):
    # The test's own name is in `tmp_path`, and marks no split.
    for split, patterns in get_data_patterns(str(folder_with(tmp_path, names))).items():
        theirs = {
            it for each in patterns for it in glob.glob(each, root_dir=tmp_path, recursive=True)
        }
        assert read(tmp_path, str(split)) == sorted(it for it in theirs if it.endswith(".csv"))


def test_a_split_goes_by_any_of_its_words_or_by_its_own_name(tmp_path):
    folder_with(tmp_path, "train_test_split/train.csv train_test_split/dev.csv")
    assert read(tmp_path, "val") == read(tmp_path, "validation") == ["train_test_split/dev.csv"]
    assert read(sorted(tmp_path.glob("*/*")), "train") == ["train_test_split/train.csv"]
    folder_with(tmp_path, "unsupervised.csv")
    with pytest.warns(croupier.CroupierWarning, match="passed over.*unsupervised"):
        assert read(tmp_path, "train") == ["train_test_split/train.csv"]
    assert read(tmp_path, "unsupervised") == ["unsupervised.csv"]


@pytest.mark.parametrize(
    ("names", "pattern", "split", "words"),
    [
        ("train.csv test.csv", "", "validation", r'no split "validation", only \["test", "train"'),
        ("a.csv", "", "test", r'no split "test", only \["train"\]'),
        ("test/a.csv", "test", "train", r'no split "train", only \["test"\]'),
        ("test/a.csv", "", "train", r'no split "train", only \["test"\]'),
        ("train_val.csv test.csv", "", "train", "names several splits"),
        ("train/a.csv train/val.csv", "", "train", "holds 2 splits"),
        ("train.csv test.csv", "", None, "give split"),
    ],
)
def test_held_out_data_is_never_taken_for_the_split(tmp_path, names, pattern, split, words):
    with pytest.raises(croupier.InvalidArgument, match=words):
        read(folder_with(tmp_path, names) / pattern, split)
