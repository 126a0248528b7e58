//! Files that are about the same rows.

use super::*;

#[test]
fn a_file_beside_its_compressed_copy_is_refused() {
    for names in ["0.jsonl 0.jsonl.gz", "0.rec.gz 0.rec.zst", "0.tar 0.tgz"] {
        for pattern in ["", "0.*"] {
            assert_eq!(
                Folder::with(names).refused(pattern, None, "may come twice"),
                names
            );
        }
    }
    let folder = Folder::with("0.jsonl 0.jsonl.gz 1.jsonl");
    assert_eq!(folder.files("*.jsonl", Sorted), "0.jsonl 1.jsonl");
    let names = "0.jsonl 1.jsonl.gz a/0.jsonl.gz";
    assert_eq!(Folder::with(names).files("", Sorted), names);
}

#[test]
fn arrays_beside_their_labels_are_refused() {
    for names in [
        "x_train.npy y_train.npy",
        "X0.npy X1.npy Y0.npy Y1.npy",
        "train.bin train_labels.bin",
        "images/0.npy labels/0.npy",
    ] {
        assert_eq!(
            Folder::with(names).refused("", None, "the labels of"),
            names
        );
    }
    for names in [
        "x0_y0.npy x0_y1.npy x1_y0.npy",
        "chr_1.npy chr_2.npy chr_3.npy chr_x.npy chr_y.npy",
        "labels_0.npy labels_1.npy",
        "x.jsonl y.jsonl",
    ] {
        assert_eq!(Folder::with(names).files("", Sorted), names);
    }
}
