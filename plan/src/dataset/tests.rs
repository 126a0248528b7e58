use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::made_up_files as files;
use croupier_records::Chunk;

use super::*;

fn plan(shapes: &[Vec<u32>], task_size: TaskSize, seed: Option<u64>) -> Arc<Plan> {
    Arc::new(Plan::of_files(files("/data/", shapes, false), task_size, seed).unwrap())
}

fn ids(order: &mut PassOrder, mut offsets: Range<u64>) -> Vec<u64> {
    let mut ids = Vec::new();
    while !offsets.is_empty() {
        for piece in order.pieces(offsets.clone()) {
            let slots = piece.first_slot..piece.first_slot + piece.records;
            ids.extend(slots.map(|slot| piece.first_id + piece.order().at(slot)));
            offsets.start += piece.records;
        }
    }
    ids
}

fn pass(plan: &Arc<Plan>, pass: u64) -> Vec<u64> {
    ids(
        &mut PassOrder::new(plan.clone(), pass),
        0..plan.info.records,
    )
}

/// Positions hold offsets and a fingerprint, so a change here would misread every checkpoint.
#[test]
fn order_cuts_and_fingerprint_are_pinned() {
    let small = plan(
        &[vec![3, 2], vec![], vec![4, 1, 2]],
        TaskSize::Chunks(2),
        Some(5),
    );
    let length = Arc::new(Plan::of_length(11, TaskSize::Records(3), Some(5)).unwrap());
    let split = plan(&[vec![700, 45]], TaskSize::Default, Some(1));
    let grouped = plan(&[vec![30; 700], vec![900; 9]], TaskSize::Default, Some(1));
    let digest = |plan| pass(plan, 1).into_iter().fold(0, croupier_proto::mix);
    let seen = format!(
        "{:?}\n{:?}\n{:?}\n{} {}\n{} {:x}\n{} {:x}\n",
        pass(&small, 0),
        pass(&small, 1),
        pass(&length, 0),
        small.info.fingerprint,
        length.info.fingerprint,
        split.info.tasks,
        digest(&split),
        grouped.info.tasks,
        digest(&grouped),
    );
    assert_eq!(seen, include_str!("pinned.txt"));
}

#[test]
fn the_default_task_size_suits_small_and_huge_data_sets() {
    let tasks = |length| {
        Plan::of_length(length, TaskSize::Default, None)
            .unwrap()
            .info
            .tasks
    };
    assert_eq!(
        [1, 100, 1_000_000, 1_000_000_000].map(tasks),
        [1, 15, 256, 15_259]
    );
    assert_eq!(plan(&[vec![404]], TaskSize::Default, None).info.tasks, 16);
}

#[test]
fn a_streamed_file_is_one_task_with_its_chunks_in_order() {
    let files = files("/data/", &[vec![100; 20], vec![100; 20]], true);
    let plan = Arc::new(Plan::of_files(files, TaskSize::Default, Some(1)).unwrap());
    let pieces = PassOrder::new(plan, 0).pieces(0..4000);
    assert_eq!(pieces.len(), 20);
    assert!(pieces.is_sorted_by_key(|piece| piece.first_id));
}

#[test]
fn the_mount_point_is_no_difference() {
    let at = |root| {
        Plan::of_files(
            files(root, &[vec![1], vec![2]], false),
            TaskSize::Default,
            None,
        )
        .unwrap()
    };
    assert_eq!(at("/a/é/").difference(&at("s3://bucket/")), None);
    assert_eq!(common_folder(["/a/é1/x", "/a/è2/x"].into_iter()), "/a/");
}

#[test]
fn differences_are_named() {
    let ours = plan(&[vec![1], vec![2]], TaskSize::Default, Some(1));
    let differs =
        |shapes: &[Vec<u32>], size, seed| ours.difference(&plan(shapes, size, seed)).unwrap();
    let same = [vec![1], vec![2]];
    assert_eq!(
        differs(&same, TaskSize::Default, Some(2)),
        "it has shuffle with seed 1, not shuffle with seed 2"
    );
    assert_eq!(
        differs(&same, TaskSize::Records(4), Some(1)),
        "it has the default task size, not 4 records per task"
    );
    assert!(differs(&same[..1], TaskSize::Default, Some(1)).starts_with("it also has /data/1"));
    assert!(
        differs(&[vec![1], vec![2], vec![]], TaskSize::Default, Some(1))
            .starts_with("it lacks /data/2")
    );
    assert_eq!(
        differs(&[vec![1], vec![3]], TaskSize::Default, Some(1)),
        "its 1 has 100 bytes and 2 records, not 100 bytes and 3 records"
    );
}

#[test]
fn senseless_plans_are_refused() {
    let error = |length, size| Plan::of_length(length, size, None).unwrap_err().reason();
    assert_eq!(error(0, TaskSize::Default), "BAD_DATA");
    assert_eq!(error(5, TaskSize::Records(0)), "INVALID_ARGUMENT");
    assert_eq!(error(5, TaskSize::Chunks(1)), "INVALID_ARGUMENT");
    assert_eq!(error(u64::MAX, TaskSize::Default), "LIMIT_EXCEEDED");
    assert_eq!(error(1 << 40, TaskSize::Records(1)), "LIMIT_EXCEEDED");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 200, ..Default::default() })]

    #[test]
    fn a_pass_holds_each_record_once_and_any_range_agrees_with_it(
        mut shapes in prop::collection::vec(prop::collection::vec(1..12_u32, 0..9), 1..6),
        task_size in prop_oneof![Just(TaskSize::Default), (1..5_u64).prop_map(TaskSize::Chunks), (1..30_u64).prop_map(TaskSize::Records)],
        seed in prop::option::of(0..100_u64),
        from in any::<prop::sample::Index>(),
    ) {
        shapes.push(vec![1]);
        let plan = plan(&shapes, task_size, seed);
        let mut all = pass(&plan, 2);
        let from = from.index(all.len());
        let to = (from + 7).min(all.len());
        prop_assert_eq!(&ids(&mut PassOrder::new(plan.clone(), 2), from as u64..to as u64), &all[from..to]);
        if seed.is_some() {
            all.sort_unstable();
        }
        prop_assert_eq!(all, (0..plan.info.records).collect::<Vec<_>>());
    }
}

#[test]
fn urls_that_are_signed_anew_are_the_same_data_set_and_no_message_shows_a_signature() {
    let signed = |files: usize, signature: &str| {
        let mut files = made_up_files("https://host/data/", &vec![vec![5]; files], false);
        for (listed, _) in &mut files {
            listed.location += &format!("?signature=a/{signature}");
        }
        Plan::of_files(files, TaskSize::Default, None).unwrap()
    };
    assert_eq!(signed(1, "secret").info().root, "https://host/data/");
    assert_eq!(signed(2, "secret").difference(&signed(2, "renewed")), None);
    let difference = signed(1, "secret")
        .difference(&signed(2, "secret"))
        .unwrap();
    assert!(!difference.contains("secret"), "{difference}");
}

#[test]
fn the_lanes_are_as_many_as_fit_two_gibibytes() {
    let lanes = |format: &str, mebibytes: u64, seed| {
        let mut files = made_up_files("/data/", &vec![vec![5; 100]; 50], format.contains('+'));
        for (_, index) in &mut files {
            let (index, size) = (Arc::make_mut(index), mebibytes << 20);
            index.chunks = index.chunks.iter().map(|it| Chunk { size, ..it }).collect();
            index.format = format.to_owned();
        }
        Plan::of_files(files, TaskSize::Default, seed)
            .unwrap()
            .default_lanes()
    };
    assert_eq!(
        [1, 11, 15, 105].map(|size| lanes("recordio", size, Some(1))),
        [256, 128, 64, 16]
    );
    assert_eq!(lanes("recordio", 1, None), 1);
    let with_window =
        |bytes: u64| lanes(&format!(r#"jsonl+zstd?{{"history":{bytes}}}"#), 30, Some(1));
    assert_eq!([16 << 20, 128 << 20, 2 << 30].map(with_window), [32, 8, 1]);
    assert_eq!(lanes("jsonl+zstd", 1, Some(1)), 50);
}

fn in_first_layout(plan: &Plan) -> Vec<u8> {
    let Recipe {
        root,
        files,
        format,
        length,
        task_size,
        seed,
        ..
    } = &plan.recipe;
    let files = files.iter().map(|file| {
        let chunks = file
            .index
            .chunks
            .iter()
            .map(|it| (it.offset, it.size, it.records, it.digest));
        let index = (
            &file.index.format,
            file.index.streamed,
            Vec::from_iter(chunks),
        );
        (&file.name, file.size, &file.version, index)
    });
    postcard::to_stdvec(&(root, Vec::from_iter(files), format, length, task_size, seed)).unwrap()
}

#[test]
fn a_plan_keeps_its_checksums_and_one_of_the_first_layout_opens_without() {
    let mut files = files("/data/", &[vec![1], vec![2, 3]], false);
    let index = Arc::make_mut(&mut files[1].1);
    let checksum = Some(9);
    index.chunks = index
        .chunks
        .iter()
        .map(|it| Chunk { checksum, ..it })
        .collect();
    index.findings.tokens_left_out = 1;
    let made = Plan::of_files(files, TaskSize::Default, None).unwrap();
    let checksum = |plan: &Plan| plan.chunk_holding(5).unwrap().chunk.unwrap().checksum;

    let read = Plan::from_bytes(&made.to_bytes(), None).unwrap();
    assert!(read.files().eq(made.files()) && read.has_current_indexes());
    assert_eq!(checksum(&read), Some(9));

    let old = Plan::from_bytes(&in_first_layout(&made), None).unwrap();
    assert_eq!((checksum(&old), old.has_current_indexes()), (None, false));
    assert_eq!((old.info(), old.difference(&made)), (made.info(), None));
}

#[test]
fn only_a_job_from_before_rows_had_shapes_takes_them_for_flat_ones() {
    let of_format = |format: &str| {
        let mut files = files("/data/", &[vec![1]], false);
        Arc::make_mut(&mut files[0].1).format = format.to_owned();
        Plan::of_files(files, TaskSize::Default, None).unwrap()
    };
    let flat = of_format(r#"tokens?{"dtype":"uint8","window":6}"#);
    let shaped = of_format(r#"tokens?{"dtype":"uint8","window":6,"shape":[2,3]}"#);
    let old = Plan::from_bytes(&in_first_layout(&flat), None).unwrap();
    assert!(flat.difference(&shaped).is_some());
    assert_eq!(old.difference(&shaped), None);
}
