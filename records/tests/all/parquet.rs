//! Parquet files that the `parquet` crate writes. The Python tests compare all types with pyarrow.

use std::fs;
use std::sync::Arc;

use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, Decimal128Array, Int64Array, ListArray, RecordBatch, StringArray};
use croupier_records::ErrorKind::{Damaged, Invalid, Unopenable};
use croupier_records::{Error, FileIndex, Listed, Storage};
use parquet::arrow::ArrowWriter;
use parquet::basic::{Compression, Encoding};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::file::metadata::{
    ColumnChunkMetaData, ColumnChunkMetaDataBuilder, FileMetaData, ParquetMetaData,
    ParquetMetaDataReader, ParquetMetaDataWriter, RowGroupMetaData,
};
use parquet::file::properties::{
    EnabledStatistics, WriterProperties, WriterPropertiesBuilder, WriterVersion,
};
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::parser::parse_message_type;
use parquet::schema::types::SchemaDescriptor;
use rmpv::Value;

use crate::alone::{is_alone, run_alone};
use crate::mock_store::MockStore;
use crate::samples::*;

fn words_of(row: usize, length: usize) -> Option<String> {
    (row % 11 != 3).then(|| format!("{row:.>0$}", length + row % 7))
}

fn tokens_of(row: usize) -> Option<Vec<Option<i64>>> {
    let token = |at| (at != 4).then_some((row * 31 + at) as i64);
    (row % 13 != 5).then(|| (0..row % 9).map(token).collect())
}

fn label_of(row: usize) -> &'static str {
    ["cat", "dog", "heron"][row % 3]
}

/// Rows whose text has about `length` bytes.
fn table(rows: usize, length: usize) -> Vec<(&'static str, ArrayRef)> {
    let text = StringArray::from_iter((0..rows).map(|row| words_of(row, length)));
    let tokens = ListArray::from_iter_primitive::<Int64Type, _, _>((0..rows).map(tokens_of));
    let labels = StringArray::from_iter_values((0..rows).map(label_of));
    vec![
        ("id", Arc::new(Int64Array::from_iter_values(0..rows as i64))),
        ("text", Arc::new(text)),
        ("tokens", Arc::new(tokens)),
        ("label", Arc::new(labels)),
    ]
}

fn expected(row: usize, length: usize) -> Vec<u8> {
    let token = |token: Option<i64>| token.map_or(Value::Nil, Value::from);
    let tokens = tokens_of(row).map(|tokens| tokens.into_iter().map(token).collect());
    packed([
        ("id", row.into()),
        (
            "text",
            words_of(row, length).map_or(Value::Nil, Value::from),
        ),
        ("tokens", tokens.map_or(Value::Nil, Value::Array)),
        ("label", label_of(row).into()),
    ])
}

fn packed<const N: usize>(row: [(&str, Value); N]) -> Vec<u8> {
    let row = Value::Map(row.map(|(key, value)| (key.into(), value)).into());
    let mut bytes = Vec::new();
    rmpv::encode::write_value(&mut bytes, &row).unwrap();
    bytes
}

fn plain() -> WriterPropertiesBuilder {
    WriterProperties::builder()
}

/// As older writers do: no page index, and no sizes of strings.
fn bare() -> WriterPropertiesBuilder {
    (plain().set_statistics_enabled(EnabledStatistics::None)).set_offset_index_disabled(true)
}

fn write(columns: Vec<(&str, ArrayRef)>, properties: WriterPropertiesBuilder) -> Vec<u8> {
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let mut writer =
        ArrowWriter::try_new(vec![], batch.schema(), Some(properties.build())).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

fn footer_offset(file: &[u8]) -> usize {
    let length = u32::from_le_bytes(*file[..file.len() - 4].last_chunk().unwrap());
    file.len() - 8 - length as usize
}

fn metadata(file: &[u8]) -> ParquetMetaData {
    ParquetMetaDataReader::decode_metadata(&file[footer_offset(file)..]).unwrap()
}

/// A file of one column, whose footer claims these `rows` and tells this `lie`.
fn lying(
    file: &[u8],
    rows: i64,
    lie: impl Fn(ColumnChunkMetaDataBuilder) -> ColumnChunkMetaDataBuilder,
) -> Vec<u8> {
    let old = metadata(file);
    let leaf = lie(old.row_group(0).column(0).clone().into_builder());
    let group = old.row_group(0).clone().into_builder().set_num_rows(rows);
    let group = group.set_column_metadata(vec![leaf.build().unwrap()]);
    let new = ParquetMetaData::new(old.file_metadata().clone(), vec![group.build().unwrap()]);
    let mut file = file[..footer_offset(file)].to_vec();
    ParquetMetaDataWriter::new(&mut file, &new)
        .finish()
        .unwrap();
    file
}

fn around_footer(footer: &[u8]) -> Vec<u8> {
    let length = (footer.len() as u32).to_le_bytes();
    [b"PAR1", footer, &length, b"PAR1"].concat()
}

fn keeping(columns: &[&str]) -> String {
    format!("?{{\"columns\":{columns:?}}}")
}

/// The bytes that this thread reads during `work`.
fn bytes_read(work: impl FnOnce()) -> usize {
    let so_far = || -> usize {
        let counts = fs::read_to_string("/proc/thread-self/io").unwrap();
        counts.split_whitespace().nth(1).unwrap().parse().unwrap()
    };
    let before = so_far();
    work();
    so_far() - before
}

fn assert_chunk(storage: &Storage, file: &Listed, index: &FileIndex, number: usize, length: usize) {
    let chunk = index.chunks.at(number);
    let rows = (chunk.offset as usize..).take(chunk.records as usize);
    let rows: Records = rows.map(|row| expected(row, length)).collect();
    assert!(
        read_chunk(storage, file, index, number).unwrap() == rows,
        "chunk {number}"
    );
}

fn assert_located(error: &Error) {
    let message = error.to_string();
    assert!(message.contains("/a.parquet: at offset "), "{message}");
    assert!(matches!(error.kind(), Damaged | Invalid), "{message}");
}

#[test]
fn every_codec_and_page_version_gives_the_rows() {
    let rows: Records = (0..60).map(|row| expected(row, 20)).collect();
    for codec in [
        Compression::UNCOMPRESSED,
        Compression::SNAPPY,
        Compression::GZIP(Default::default()),
        Compression::BROTLI(Default::default()),
        Compression::LZ4,
        Compression::LZ4_RAW,
        Compression::ZSTD(Default::default()),
    ] {
        for version in [WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0] {
            for has_dictionary in [false, true] {
                let properties = (plain().set_compression(codec).set_writer_version(version))
                    .set_dictionary_enabled(has_dictionary)
                    .set_max_row_group_row_count(Some(25));
                let read = read("any name", write(table(60, 20), properties), None);
                assert_eq!(read.as_ref(), Ok(&rows), "{codec} {version:?}");
            }
        }
    }
}

#[test]
fn text_that_starts_like_parquet_is_text() {
    for line in ["PARENT and child", "PAR1 is a gene"] {
        assert_eq!(read("a.txt", line, None), Ok(records(&[line])));
    }
}

#[test]
fn decimals_are_plain_text() {
    let numbers = Decimal128Array::from(vec![-50, 0, 123_456]).with_precision_and_scale(9, 3);
    let file = write(vec![("n", Arc::new(numbers.unwrap()))], plain());
    let row = |text: &str| packed([("n", Value::Ext(5, text.into()))]);
    let rows = ["-0.050", "0.000", "123.456"].map(row);
    assert_eq!(read("a", file, None).unwrap(), rows);
}

#[test]
fn columns_come_in_the_order_given() {
    let file = write(table(2, 5), plain());
    let row = |row: usize| packed([("label", label_of(row).into()), ("id", row.into())]);
    let kept = read("a", &file, Some(&keeping(&["label", "id"])));
    assert_eq!(kept.unwrap(), [row(0), row(1)]);
    let words = [
        r#"no file has the column "txt""#,
        r#""id", "text", "tokens", "label""#,
    ];
    assert_fails(
        check_alone("a", &file, Some(&keeping(&["txt"]))),
        Invalid,
        &words,
    );
    let lacking = packed([("x", Value::Nil), ("id", 1.into()), ("y", Value::Nil)]);
    assert_eq!(
        read("a", &file, Some(&keeping(&["x", "id", "y"]))).unwrap()[1],
        lacking
    );
    let only_nil = vec![packed([("x", Value::Nil)]); 2];
    assert_eq!(read("a", &file, Some(&keeping(&["x"]))), Ok(only_nil));
}

#[test]
fn indexing_reads_the_footer_and_reading_only_the_chosen_columns() {
    let folder = tempfile::tempdir().unwrap();
    let bytes = write(
        table(2000, 2000),
        plain().set_max_row_group_row_count(Some(500)),
    );
    let (path, footer) = (
        put(&folder, "a", &bytes),
        bytes.len() - footer_offset(&bytes),
    );
    assert!(bytes.len() > 3_000_000 && footer < 10_000);
    assert!(bytes_read(|| drop(index(&path, None).unwrap())) < 40_000);
    let ids = || {
        assert_eq!(
            read_path(&path, Some(&keeping(&["id"]))).unwrap().len(),
            2000
        )
    };
    assert!(bytes_read(ids) < 100_000);
}

#[test]
fn a_part_of_a_row_group_needs_only_its_own_pages() {
    let folder = tempfile::tempdir().unwrap();
    let second = |properties: WriterPropertiesBuilder| {
        properties.set_writer_version(WriterVersion::PARQUET_2_0)
    };
    for properties in [plain(), bare(), second(bare())] {
        let properties = (properties
            .set_write_batch_size(7)
            .set_data_page_row_count_limit(300))
        .set_column_encoding("text".into(), Encoding::PLAIN)
        .set_column_dictionary_enabled("text".into(), false)
        .set_data_page_size_limit(200_000);
        let bytes = write(table(4000, 2000), properties);
        let (file, index) = index(&put(&folder, "a", &bytes), None).unwrap();
        let count = index.chunks.len();
        assert!(count >= 6 && !index.streamed && index.records() == 4000);
        let storage = Storage::default();
        let check = |number| assert_chunk(&storage, &file, &index, number, 2000);
        assert!(bytes_read(|| check(count - 2)) < bytes.len() / 3);
        assert!(bytes_read(|| (0..count).rev().for_each(check)) < bytes.len() * 3 / 2);
        let storage = Storage::default();
        let check = |number| assert_chunk(&storage, &file, &index, number, 2000);
        // Neighbours share pages and dictionaries, which weigh much in chunks this small.
        assert!(bytes_read(|| (0..count).for_each(check)) < bytes.len() * 2);
    }
}

/// One list column of these `pages`, each of numbers and of whether they start a row.
fn write_list_pages(rows: usize, pages: &[&[(i32, bool)]]) -> Vec<u8> {
    let schema = parse_message_type("message m { repeated int32 n; }").unwrap();
    let schema = Arc::new(SchemaDescriptor::new(Arc::new(schema)));
    let mut sink = TrackedWrite::new(b"PAR1".to_vec());
    for values in pages {
        let levels = |level: fn(bool) -> u8| {
            let runs = values
                .iter()
                .flat_map(move |(_, starts)| [2, level(*starts)]);
            (2 * values.len() as u32)
                .to_le_bytes()
                .into_iter()
                .chain(runs)
        };
        let numbers = values.iter().flat_map(|(number, _)| number.to_le_bytes());
        let bytes = levels(|starts| (!starts).into()).chain(levels(|_| 1));
        let bytes: Vec<_> = bytes.chain(numbers).collect();
        let size = bytes.len();
        let page = Page::DataPage {
            buf: bytes.into(),
            num_values: values.len() as u32,
            encoding: Encoding::PLAIN,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        };
        let written =
            SerializedPageWriter::new(&mut sink).write_page(CompressedPage::new(page, size));
        written.unwrap();
    }
    let mut file = sink.into_inner().unwrap();
    let leaf = ColumnChunkMetaData::builder(schema.column(0))
        .set_data_page_offset(4)
        .set_total_compressed_size(file.len() as i64 - 4)
        .set_total_uncompressed_size(file.len() as i64 - 4)
        .set_num_values(pages.iter().map(|page| page.len() as i64).sum());
    let group = RowGroupMetaData::builder(schema.clone()).set_num_rows(rows as i64);
    let group = group.add_column_metadata(leaf.build().unwrap());
    let all = FileMetaData::new(1, rows as i64, None, None, schema, None);
    let all = ParquetMetaData::new(all, vec![group.build().unwrap()]);
    ParquetMetaDataWriter::new(&mut file, &all)
        .finish()
        .unwrap();
    file
}

#[test]
fn any_run_of_rows_is_found_where_rows_cross_pages() {
    let folder = tempfile::tempdir().unwrap();
    let lists: Vec<Vec<i32>> = (0..9)
        .map(|row| vec![row; 1 + row as usize * 5 % 7])
        .collect();
    let values = lists
        .iter()
        .flat_map(|list| (0..list.len()).map(|at| (list[at], at == 0)));
    let values: Vec<_> = values.collect();
    let row = |list: &Vec<i32>| packed([("n", list.iter().copied().collect())]);
    let rows: Records = lists.iter().map(row).collect();
    for page_values in [1, 2, 3, 5, 11] {
        let mut pages: Vec<_> = values.chunks(page_values).collect();
        pages.insert(2, &[]);
        let path = put(&folder, "a", write_list_pages(rows.len(), &pages));
        let (file, mut index) = index(&path, None).unwrap();
        let used = Storage::default();
        for (start, end) in (0..9).flat_map(|start| (start + 1..=9).map(move |end| (start, end))) {
            change_first_chunk(&mut index, |it| it.offset = start as u64);
            change_first_chunk(&mut index, |it| it.records = (end - start) as u32);
            for storage in [&used, &Storage::default()] {
                let read = read_chunk(storage, &file, &index, 0);
                assert_eq!(
                    read.as_deref(),
                    Ok(&rows[start..end]),
                    "{page_values} {start}"
                );
            }
        }
    }
}

#[test]
fn only_large_lists_without_a_page_index_are_read_in_order() {
    let folder = tempfile::tempdir().unwrap();
    for (column, is_indexed, streamed) in [(2, false, true), (2, true, false), (0, false, false)] {
        let file = write(table(50, 0)[column..=column].to_vec(), bare());
        let large = lying(&file, 50, |leaf| {
            leaf.set_total_uncompressed_size(200 << 20)
                .set_offset_index_offset(is_indexed.then_some(4))
                .set_offset_index_length(is_indexed.then_some(4))
        });
        assert_eq!(
            index(&put(&folder, "a", large), None).unwrap().1.streamed,
            streamed
        );
    }
}

#[test]
fn an_object_is_read_as_a_file_is() {
    let bytes = write(table(1500, 2000), bare().set_data_page_size_limit(100_000));
    if !is_alone() {
        let store = MockStore::start([("a.parquet".to_owned(), bytes)]);
        return store.run("parquet::an_object_is_read_as_a_file_is", &[]);
    }
    let folder = tempfile::tempdir().unwrap();
    let (file, remote) = index("s3://bucket/a.parquet", None).unwrap();
    assert_eq!(remote, index(&put(&folder, "a", bytes), None).unwrap().1);
    assert!(remote.chunks.len() > 1);
    for number in 0..remote.chunks.len() {
        assert_chunk(&Storage::default(), &file, &remote, number, 2000);
    }
}

#[test]
fn a_chunk_reads_and_checks_only_its_own_part_of_a_long_footer() {
    let (folder, storage) = (tempfile::tempdir().unwrap(), Storage::default());
    let mut bytes = write(
        table(3000, 2000),
        plain().set_max_row_group_row_count(Some(3)),
    );
    let (file, index) = index(&put(&folder, "a", &bytes), None).unwrap();
    let last = index.chunks.len() - 1;
    let mut unhinted = index.clone();
    change_first_chunk(&mut unhinted, |it| (it.hint, it.checksum) = (None, None));
    assert_chunk(&storage, &file, &unhinted, 0, 2000);

    let [footer, _, _, start, ..] = index.chunks.at(last).hint.unwrap();
    let changed = bytes.len() - 8 - (footer - start) as usize + 5;
    bytes[changed] ^= 1;
    put(&folder, "a", bytes);
    assert!(last > 3);
    (0..last).for_each(|number| assert_chunk(&storage, &file, &index, number, 2000));
    assert_fails(
        read_chunk(&storage, &file, &index, last),
        Damaged,
        &["footer differs"],
    );
}

#[test]
fn small_row_groups_are_joined() {
    let folder = tempfile::tempdir().unwrap();
    let bytes = write(
        table(1500, 2000),
        plain().set_max_row_group_row_count(Some(20)),
    );
    let (file, index) = index(&put(&folder, "a", bytes), None).unwrap();
    assert_eq!((index.chunks.len(), index.records()), (3, 1500));
    (0..3).for_each(|number| assert_chunk(&Storage::default(), &file, &index, number, 2000));
}

#[test]
fn a_hundred_terabytes_of_small_row_groups_fit_twenty_million_chunks() {
    use std::os::unix::fs::FileExt;
    const GROUP_BYTES: i64 = 2_000_000;
    let one = metadata(&write(table(1000, 3400)[1..2].to_vec(), plain()));
    let groups = (0..1000).map(|number| {
        let leaf = (one.row_group(0).column(0).clone().into_builder())
            .set_dictionary_page_offset(None)
            .set_data_page_offset(4 + number * GROUP_BYTES)
            .set_total_compressed_size(GROUP_BYTES);
        let group = one.row_group(0).clone().into_builder();
        group
            .set_column_metadata(vec![leaf.build().unwrap()])
            .build()
            .unwrap()
    });
    let all = ParquetMetaData::new(one.file_metadata().clone(), groups.collect());
    let mut footer = Vec::new();
    ParquetMetaDataWriter::new(&mut footer, &all)
        .finish()
        .unwrap();
    let folder = tempfile::tempdir().unwrap();
    let path = put(&folder, "a.parquet", "PAR1");
    let sparse = fs::File::options().write(true).open(&path).unwrap();
    sparse
        .write_all_at(&footer, 4 + 1000 * GROUP_BYTES as u64)
        .unwrap();
    let (file, index) = index(&path, None).unwrap();
    assert_eq!(index.records(), 1_000_000);
    assert!(index.chunks.len() as u64 * (100_000_000_000_000 / file.size) < 17_000_000);
    assert!(index.chunks.iter().all(|chunk| chunk.size < 16 << 20));
}

#[test]
fn a_size_is_near_the_memory_that_the_block_takes() {
    let folder = tempfile::tempdir().unwrap();
    let repeated = || -> Vec<(&str, ArrayRef)> {
        let prompts = (0..3000).map(|row| label_of(row).repeat(300));
        vec![("prompt", Arc::new(StringArray::from_iter_values(prompts)))]
    };
    for bytes in [
        write(table(3000, 10), plain()),
        write(repeated(), plain()),
        write(repeated(), bare()),
    ] {
        let (file, index) = index(&put(&folder, "a", bytes), None).unwrap();
        let chunk = &index.chunks.at(0);
        let block = Storage::default().read(&file.location, file.size, &index.format, chunk);
        let ratio = block.unwrap().memory() as f64 / chunk.size as f64;
        assert!((0.7..1.4).contains(&ratio), "{ratio}");
    }
}

#[test]
fn a_copy_has_the_same_chunks_and_a_changed_file_is_not_misread() {
    let folder = tempfile::tempdir().unwrap();
    let numbers = |first: i64| {
        let ids = Int64Array::from_iter_values(first..first + 9);
        write(vec![("id", Arc::new(ids))], plain())
    };
    let (file, first) = index(&put(&folder, "a", numbers(0)), None).unwrap();
    assert_eq!(
        index(&put(&folder, "b", numbers(0)), None).unwrap().1,
        first
    );
    let knows_footer = Storage::default();
    read_chunk(&knows_footer, &file, &first, 0).unwrap();

    let (changed, second) = index(&put(&folder, "a", numbers(1)), None).unwrap();
    assert!(changed.size == file.size && second != first);
    for storage in [&knows_footer, &Storage::default()] {
        assert_fails(
            read_chunk(storage, &file, &first, 0),
            Damaged,
            &["changed after"],
        );
    }
    assert!(read_chunk(&knows_footer, &file, &second, 0).is_ok());
    let mut beyond = second.clone();
    change_first_chunk(&mut beyond, |it| it.offset = u64::MAX);
    assert_fails(
        read_chunk(&knows_footer, &file, &beyond, 0),
        Damaged,
        &["past its last row"],
    );
    fs::remove_file(&file.location).unwrap();
    assert_fails(
        read_chunk(&knows_footer, &file, &second, 0),
        Unopenable,
        &[],
    );
}

#[test]
fn a_file_without_rows_has_no_records() {
    assert_eq!(read("a", write(table(0, 0), plain()), None), Ok(vec![]));
}

#[test]
fn what_cannot_be_rows_is_refused_by_name() {
    let read = |bytes: &[u8]| read("a.parquet", bytes, None);
    let mut twice = table(3, 3);
    twice[1].0 = "id";
    let twice = write(twice, plain());
    assert_fails(read(&twice), Invalid, &["a.parquet", r#"named "id""#]);
    assert!(crate::samples::read("a", &twice, Some(&keeping(&["label"]))).is_ok());
    assert_fails(
        read(b"PARE\x20\0\0\0....\x04\0\0\0PARE"),
        Invalid,
        &["encrypted"],
    );

    // Version 1, a schema of `nodes`, 0 rows, and no row groups.
    let schema = |count: &[u8], nodes: &[u8]| {
        around_footer(&[b"\x15\x02\x19\xfc", count, nodes, b"\x16\x00\x19\x0c\x00"].concat())
    };
    assert_eq!(read(&schema(&[1], b"\x48\x01s\x15\x00\x00")), Ok(vec![]));
    let chain = b"\x35\x00\x18\x01g\x15\x02\x00".repeat(1 << 14);
    assert_fails(
        read(&schema(&[0x80, 0x80, 1], &chain)),
        Invalid,
        &["64 levels"],
    );
}

#[test]
fn a_file_that_breaks_the_rules_may_be_as_an_old_writer_wrote_it() {
    let good = write(table(50, 0)[..1].to_vec(), bare());
    // Old writers left the dictionary's header out of the column's size.
    let size = metadata(&good).row_group(0).column(0).compressed_size();
    let short = lying(&good, 50, |leaf| leaf.set_total_compressed_size(size - 10));
    let words = ["old writer", "pq.write_table", "good copy"];
    assert_fails(read("a.parquet", short, None), Damaged, &words);
}

#[test]
fn every_cut_is_found_by_indexing() {
    let folder = tempfile::tempdir().unwrap();
    let bytes = write(table(5, 5), bare());
    for cut in (0..20).chain((20..bytes.len()).rev().step_by(7)) {
        let error = index(&put(&folder, "a.parquet", &bytes[..cut]), None).unwrap_err();
        assert_located(&error);
        assert!(
            error.to_string().contains("cut short") || cut == 4,
            "{error}"
        );
    }
}

fn assert_little_memory() {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let (_, peak) = status.split_once("VmPeak:").unwrap();
    let kibibytes: usize = peak.split_whitespace().next().unwrap().parse().unwrap();
    assert!(kibibytes < 500 << 10, "{kibibytes} KiB");
}

#[test]
fn lies_cost_no_memory() {
    if !is_alone() {
        return run_alone("parquet::lies_cost_no_memory", &[]);
    }
    let refused = |bytes: &[u8], words: &str| {
        let error = read("a.parquet", bytes, None).unwrap_err();
        assert_located(&error);
        assert!(error.to_string().contains(words), "{error}");
    };
    let column = |at: usize| table(50, 40)[at..=at].to_vec();
    let good = write(column(0), bare().set_compression(Compression::SNAPPY));
    let mut long_footer = good.clone();
    long_footer[good.len() - 8..][..4].fill(0xff);
    refused(&long_footer, "more than the file has");
    refused(
        &around_footer(b"\x15\x02\x19\xfc\xff\xff\xff\xff\x07"),
        "malformed",
    );
    refused(&lying(&good, 49, |leaf| leaf), "do not hold the rows");
    refused(&lying(&good, 51, |leaf| leaf), "impossible");
    refused(
        &lying(&good, 51, |leaf| leaf.set_num_values(51)),
        "do not hold the rows",
    );
    refused(
        &lying(&good, 1 << 60, |leaf| leaf.set_num_values(1 << 60)),
        "claims rows",
    );
    refused(
        &lying(&good, 50, |leaf| leaf.set_total_compressed_size(1 << 40)),
        "impossible",
    );
    let lists = write(column(2), bare());
    refused(&lying(&lists, 49, |leaf| leaf), "more rows or fewer");

    // The five bytes spell a number of some billions.
    let overwritten = |file: &[u8], at: usize| {
        let mut file = file.to_vec();
        file[at..][..5].copy_from_slice(b"\xfe\xff\xff\xff\x0f");
        file
    };
    let dictionary_of = |uncompressed: &[u8], values: &[u8]| {
        let parts = [
            b"\x15\x04\x15",
            uncompressed,
            b"\x15\x10\x4c\x15",
            values,
            b"\x15\0\0\0",
        ];
        let (header, mut file) = (parts.concat(), good.clone());
        file[4..][..header.len()].copy_from_slice(&header);
        file
    };
    refused(
        &dictionary_of(b"\xfe\xff\xff\xff\x0f", b"\x02"),
        "claims more bytes",
    );
    refused(
        &dictionary_of(b"\x10", b"\xfe\xff\xff\xff\x0f"),
        "claims more values",
    );
    for encoding in [
        Encoding::DELTA_LENGTH_BYTE_ARRAY,
        Encoding::DELTA_BYTE_ARRAY,
    ] {
        let file = write(
            column(1),
            bare().set_dictionary_enabled(false).set_encoding(encoding),
        );
        let counts =
            (0..footer_offset(&file)).filter(|at| file[*at..].starts_with(b"\x80\x01\x04"));
        let counts: Vec<_> = counts.collect();
        assert_eq!(
            counts.len(),
            1 + usize::from(encoding == Encoding::DELTA_BYTE_ARRAY)
        );
        for at in counts {
            refused(&overwritten(&file, at + 3), "counts are wrong");
        }
    }
    assert_little_memory();
}

#[test]
fn damage_anywhere_gives_an_error_or_as_many_rows() {
    if !is_alone() {
        return run_alone(
            "parquet::damage_anywhere_gives_an_error_or_as_many_rows",
            &[],
        );
    }
    // A panic that reaches this hook would have reached the user's terminal.
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        std::process::exit(1);
    }));
    let folder = tempfile::tempdir().unwrap();
    let delta =
        (bare().set_writer_version(WriterVersion::PARQUET_2_0)).set_dictionary_enabled(false);
    let gzip = plain().set_compression(Compression::GZIP(Default::default()));
    for properties in [bare(), delta, gzip] {
        let good = write(table(12, 3), properties);
        let mut refusals = 0;
        for at in 0..good.len() {
            let mut bytes = good.clone();
            bytes[at] ^= [1, 0x80, 0xff, 0x12][at % 4];
            match read_path(&put(&folder, "a.parquet", bytes), None) {
                Ok(rows) => assert_eq!(rows.len(), 12, "damage at {at}"),
                Err(error) => {
                    assert_located(&error);
                    refusals += 1;
                }
            }
        }
        assert!(refusals > good.len() / 4);
    }
    assert_little_memory();
}

#[test]
fn the_folders_of_a_file_that_is_read_alone_give_only_chosen_columns() {
    let files = ["/t/lr=0.1/0.parquet", "/t/lr=0.2/0.parquet"];
    let format = |count: usize, format: &str| {
        let columns =
            croupier_records::DatasetColumns::of(files[..count].iter().copied(), [].iter());
        columns.unwrap().format_of(files[0], format)
    };
    let column = r#""partition":[["lr","0.1"]]"#;
    assert_eq!(format(1, "parquet"), "parquet");
    assert!(format(1, r#"parquet?{"columns":["lr"]}"#).contains(column));
    assert!(format(2, "parquet").contains(column));
}
