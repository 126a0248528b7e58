//! What Spark and Databricks leave in a folder.

use super::*;

#[test]
fn the_output_of_an_unfinished_job_is_refused() {
    for part in ["t/part-00000-ab.parquet", "t/y=1/part-r-00000.json"] {
        let folder = Folder::with(&format!("{part} t/_temporary/0/part-00001-ab.parquet"));
        for pattern in ["t", "t/**/part-*"] {
            assert_eq!(folder.refused(pattern, None, "no _SUCCESS"), part);
        }
        put(&folder.0, "t/_SUCCESS", "");
        assert_eq!(folder.files("t", Sorted), part);
        assert_eq!(Folder::with(part).files("t", Sorted), part);
    }
}

#[test]
fn files_that_databricks_replaced_or_never_committed_are_refused() {
    let (old, new) = ("part-00000-tid-1-a.parquet", "part-00000-tid-2-b.parquet");
    let folder = Folder::with(&format!("{old} {new} _started_2"));
    folder.refused("*.parquet", None, &format!("{new} is from a write"));

    let commit = |removed: &str| {
        let commit = format!(r#"{{"added":["{new}"],"removed":[{removed}]}}"#);
        put(&folder.0, "_committed_2", commit);
    };
    commit("");
    assert_eq!(folder.files("*.parquet", Sorted), format!("{old} {new}"));
    commit(&format!("{old:?}"));
    for pattern in ["", "*.parquet"] {
        folder.refused(pattern, None, &format!("{old} was replaced"));
    }
    assert_eq!(folder.files("*-tid-2-*", Sorted), new);
}
