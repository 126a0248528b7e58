//! Steps that are made to a budget.

use super::*;

fn budget_worlds() -> impl Strategy<Value = World> {
    (worlds(), 1..5_u64, 1..6_u64, 1..12_u32).prop_map(|(mut world, groups, longest, scale)| {
        // Large enough for several windows.
        (world.shapes.iter_mut().flatten().flatten()).for_each(|records| *records *= scale);
        World {
            packing: None,
            groups: Some(groups),
            longest,
            ..world
        }
    })
}

/// One data set whose pass ends, or else a mix.
fn start(world: &World, weights: &Option<Vec<Option<f64>>>) -> MixProgress {
    match weights {
        Some(weights) => world.mix(weights),
        None => MixProgress::of_one(NAMES[0].to_owned(), world.plan(0), None).unwrap(),
    }
}

/// The next step, which must have one group and fit the `budget` of all ranks.
fn checked_step(group: &mut Group, budget: u64) -> Vec<Row> {
    let (rows, world) = (group.step(), group.world);
    let ids = || rows.iter().map(|row| row[0].2);
    let largest = ids().map(|id| world.due(id)).max().unwrap_or(0);
    assert!(rows.len() as u64 * largest <= budget);
    assert!(ids().all(|id| world.group(id) == world.group(rows[0][0].2)));
    rows
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 60,
        rng_seed: RngSeed::Fixed(26),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn steps_are_the_same_through_resizes(
        world in budget_worlds(), weights in prop::option::of(weights()), stints in stints(),
    ) {
        let fresh = start(&world, &weights);
        let (mut unbroken, mut state) = (resumed(&world, &fresh, &[], 1, 1), Vec::new());
        for (ranks, ahead, steps) in stints {
            let mut group = resumed(&world, &fresh, &state, ranks, ahead);
            for _ in 0..steps * 7 {
                if unbroken.is_over {
                    break;
                }
                prop_assert_eq!(checked_step(&mut group, 12), unbroken.step());
            }
            state = group.progress.to_bytes();
            prop_assert_eq!(&state, &unbroken.progress.to_bytes());
        }
    }

    #[test]
    fn each_record_comes_once_through_changes_of_the_budget(
        world in budget_worlds(),
        weights in prop::option::of(weights()),
        stages in prop::collection::vec((stints(), 5..20_u64), 1..4),
    ) {
        let (fresh, mut given) = (start(&world, &weights), BTreeMap::new());
        let stints = stages.iter().flat_map(|(stints, budget)| stints.iter().zip([*budget; 5]));
        let last = (3, 2, if weights.is_none() { 10_000 } else { 10 });
        let (mut progress, mut is_over) = (fresh.clone(), false);
        for (&(ranks, ahead, steps), budget) in stints.chain([(&last, 9)]) {
            let loaded = fresh.load(&progress.to_bytes()).unwrap().0;
            let mut group = Group::new(&world, loaded, (ranks, budget), ahead);
            for _ in 0..steps * 3 {
                if is_over {
                    break;
                }
                for row in checked_step(&mut group, ranks as u64 * budget) {
                    *given.entry((row[0].0.clone(), row[0].1, row[0].2)).or_insert(0) += 1;
                }
                is_over = group.is_over;
            }
            progress = group.progress;
        }
        prop_assert!(given.values().all(|times| *times == 1));
        for source in progress.sources() {
            for pass in 0..source.start().pass() + u64::from(weights.is_none()) {
                for id in 0..source.plan().info().records {
                    let key = (source.name().to_owned(), pass, id);
                    prop_assert_eq!(given.contains_key(&key), world.due(id) > 0);
                }
            }
        }
    }
}

#[test]
fn the_next_window_is_decoded_a_little_at_each_step() {
    let world = World {
        groups: Some(1),
        ..large_world(None)
    };
    for ahead in [1, 5] {
        let mut group = Group::new(&world, start(&world, &None), (2, 200), ahead);
        group.step();
        for _ in 0..200 {
            let before: u64 = group.decoded.iter().sum();
            group.step();
            // A step holds about 55 records, counting the lost ones, and a window 3,500.
            assert!(group.decoded.iter().sum::<u64>() - before < 400);
        }
    }
}
