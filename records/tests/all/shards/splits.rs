//! Training data and held-out data under one pattern.

use super::*;

#[test]
fn several_splits_are_refused_by_name() {
    for (names, splits) in [
        (
            "test-0.rec train-0.rec validation-0.rec",
            "3 splits: test (test-0.rec), train (train-0.rec), validation (",
        ),
        (
            "test/0.rec train/0.rec",
            "test (test/0.rec), train (train/0.rec)",
        ),
        ("Train/a/0.rec Val/a/0.rec", "validation (Val/a/0.rec)"),
        ("c4-train.0.rec c4-validation.0.rec", "validation (c4-"),
        ("split=eval/0.rec split=training/0.rec", "test (split=eval"),
        (
            "00.rec 01.rec dev2.rec",
            "train (00.rec), validation (dev2.rec)",
        ),
        ("test/train-0.rec train/train-0.rec", "2 splits"),
        (
            "train_test_split/test.rec train_test_split/train.rec",
            "2 splits",
        ),
        ("testset.rec trainset.rec", "test (testset.rec), train ("),
        ("corpus.rec valdata.rec", "validation (valdata.rec)"),
        ("myTestData.rec myTrainData.rec", "test (myTestData.rec)"),
        ("heldout.rec train.rec", "test (heldout.rec)"),
        ("holdout/0.rec train/0.rec", "test (holdout/0.rec)"),
        ("held_out.rec train.rec", "test (held_out.rec)"),
        (
            "text/train-00000-of-00001.rec text/unsupervised-00000-of-00001.rec",
            "unsupervised (",
        ),
        ("books.rec dev.rec wiki.rec", "validation (dev.rec)"),
        ("books.rec dev_set.rec wiki.rec", "validation (dev_set.rec)"),
        (
            "books.rec squad_dev.rec wiki.rec",
            "validation (squad_dev.rec)",
        ),
        (
            "books.rec dev-wiki.rec wiki.rec",
            "validation (dev-wiki.rec)",
        ),
        (
            "a.rec b.rec dev-clean.rec train.rec",
            "validation (dev-clean.rec)",
        ),
        ("eval_set-test.rec eval_set-train.rec", "2 splits"),
        (
            "data/train-00000-of-00001.rec data/unsupervised-00000-of-00001.rec",
            "unsupervised (",
        ),
    ] {
        let folder = Folder::with(names);
        for pattern in ["", "*", "**/*.rec"] {
            assert_eq!(folder.refused(pattern, None, splits), names);
        }
    }
    let folder =
        Folder::with("test/test-0.rec test/train-0.rec training/test.rec training/train.rec");
    folder.refused("test", None, "2 splits");
    folder.refused("train*/*.rec", None, "2 splits");
}

#[test]
fn splits_that_a_pattern_asks_for_are_read() {
    let folder =
        Folder::with("d/a-test.rec d/a-train.rec d/test-0.rec d/train-0.rec d/train-eval.rec");
    for (pattern, files) in [
        ("d/train-*", "d/train-0.rec d/train-eval.rec"),
        ("d/*test*", "d/a-test.rec d/test-0.rec"),
        ("d/{train,test}-0*", "d/test-0.rec d/train-0.rec"),
        ("d/*-{train,test}.rec", "d/a-test.rec d/a-train.rec"),
        ("d/train-0* d/test-*", "d/test-0.rec d/train-0.rec"),
    ] {
        assert_eq!(folder.files(pattern, Sorted), files);
    }
    for names in [
        "test/a.rec test/b.rec",
        "validation/c4-validation.rec validation/wiki.rec",
        "my-test-run/train-0.rec my-test-run/train-1.rec",
        "arxiv/0.rec c4/c4-train.0.rec",
        "dev.to.jsonl github.com.jsonl x.org.jsonl",
        "cooking/0.rec dev-tools/0.rec dev-tools/1.rec travel/0.rec",
        "aValQ.rec xDevK.rec zz.rec",
        "books/books-00000-of-00001.rec c4/train-00000-of-00001.rec",
        "contest.rec devices.rec interval.rec",
        "data/books-00000-of-00001.rec data/wiki-00000-of-00001.rec",
    ] {
        assert_eq!(Folder::with(names).files("", Sorted), names);
    }
}
