//! The files of tables that keep a log.

use super::*;

#[test]
fn the_files_of_a_table_are_refused_with_how_to_list_the_live_ones() {
    let delta = "deltalake.DeltaTable(path).file_uris()";
    for (file, log, advice) in [
        ("t/a.parquet", "t/_delta_log/0.json", delta),
        ("t/y=1/m=2/a.parquet", "t/_delta_log/0.json", delta),
        ("t/Xq/a.parquet", "t/_delta_log/0.json", delta),
        (
            "t/data/a.parquet",
            "t/metadata/v1.metadata.json",
            "plan_files()",
        ),
        (
            "t/data/0101/y=1/a.parquet",
            "t/metadata/v1.metadata.json",
            "plan_files()",
        ),
        (
            "t/2026/01/05/a.parquet",
            "t/.hoodie/hoodie.properties",
            "inputFiles()",
        ),
    ] {
        let folder = Folder::with(&format!("{file} {log}"));
        let (own_folder, _) = file.rsplit_once('/').unwrap();
        for pattern in [&format!("{own_folder}/*.parquet"), "**/*.parquet"] {
            assert_eq!(folder.refused(pattern, None, advice), file);
        }
        for pattern in ["t", own_folder] {
            folder.refused(pattern, None, advice);
        }
    }
}

#[test]
fn parquet_near_a_table_is_read() {
    let folder =
        Folder::with("t/_delta_log/0.json export/a.parquet data/a.parquet metadata/a.json");
    assert_eq!(
        folder.files("data export", Sorted),
        "data/a.parquet export/a.parquet"
    );
}
