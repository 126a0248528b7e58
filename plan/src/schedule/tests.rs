//! Drives the schedules of all ranks together, as the Loader's processes would.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::sync::Arc;

use croupier_proto::{Position, mix};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::{PassOrder, Plan, Progress, TaskSize, made_up_files};

/// What becomes of each record id.
type Fate<'a> = &'a dyn Fn(u64) -> Option<LossKind>;

struct Rank {
    schedule: Schedule,
    rounds_decoded: u64,
    /// The turns that gave rows, for each round that no step has opened.
    decoded: VecDeque<Vec<u64>>,
    held: HashSet<u64>,
}

/// Each rank's real rows in one step, as ids.
type Batches = Vec<Vec<u64>>;

struct Group {
    progress: Progress,
    ranks: Vec<Rank>,
    /// By turn.
    ids: Vec<u64>,
    under_way: VecDeque<Numbers>,
    exchanges: u64,
    errors: u64,
    is_over: bool,
}

fn shape(ranks: usize, batch_size: u64, drop_last: bool) -> Shape {
    Shape {
        ranks,
        rank: 0,
        batch_size,
        drop_last,
    }
}

fn files(chunks: usize, seed: u64) -> Arc<Plan> {
    let sizes = (0..chunks as u64).map(|chunk| 1 + (mix(seed, chunk) % 90) as u32);
    let sizes: Vec<_> = sizes.collect();
    let shapes: Vec<_> = sizes.chunks(7).map(<[u32]>::to_vec).collect();
    let files = made_up_files("/data/", &shapes, false);
    Plan::of_files(files, TaskSize::Default, Some(seed))
        .unwrap()
        .into()
}

impl Group {
    fn new(mut progress: Progress, shape: Shape, lanes: Option<usize>) -> Self {
        let rounds = progress.begin(shape, lanes, None).unwrap().rounds;
        let (plan, lanes) = (progress.plan().clone(), rounds.lanes());
        let mut by_offset = Vec::new();
        let everything = 0..plan.info().records;
        PassOrder::new(plan, progress.pass()).push_ids(everything, &mut by_offset);
        let ids = (0..lanes.records()).map(|turn| by_offset[lanes.offset_of(turn) as usize]);
        let rank = |rank| {
            let mut schedule = Schedule::new(rounds.clone(), Shape { rank, ..shape });
            schedule.skip_unread();
            Rank {
                schedule,
                rounds_decoded: 0,
                decoded: VecDeque::new(),
                held: HashSet::new(),
            }
        };
        Self {
            ids: ids.collect(),
            ranks: (0..shape.ranks).map(rank).collect(),
            progress,
            under_way: VecDeque::new(),
            exchanges: 0,
            errors: 0,
            is_over: false,
        }
    }

    fn read(&mut self, most: usize, fate: Fate) -> Vec<Batches> {
        std::iter::from_fn(|| self.step(fate)).take(most).collect()
    }

    fn step(&mut self, fate: Fate) -> Option<Batches> {
        while !self.is_over {
            let actions: Vec<_> = self
                .ranks
                .iter_mut()
                .map(|rank| rank.schedule.poll())
                .collect();
            let kinds: HashSet<_> = actions.iter().map(std::mem::discriminant).collect();
            assert_eq!(kinds.len(), 1, "the ranks are out of step");
            match &actions[0] {
                Action::Decode => self.decode(fate),
                Action::Send(_) => self.send(&actions),
                Action::Receive => self.receive(),
                Action::Raise(_) => self.errors += 1,
                Action::Fail(_) => {
                    assert!(actions.iter().all(|action| *action == actions[0]));
                    (self.errors, self.is_over) = (self.errors + 1, true);
                }
                Action::End(_) => self.is_over = true,
                Action::Step(first) => {
                    self.progress.advance(first.cursor, 1);
                    self.is_over = first.is_last;
                    return Some(self.batches(&actions));
                }
            }
        }
        None
    }

    fn decode(&mut self, fate: Fate) {
        for (number, rank) in self.ranks.iter_mut().enumerate() {
            let rounds = rank.schedule.rounds();
            let (mut rows, mut losses) = (Vec::new(), Vec::new());
            for run in rounds.share(rank.rounds_decoded, number) {
                for turn in run.places.map(|place| rounds.lanes().turn(run.lane, place)) {
                    match fate(self.ids[turn as usize]) {
                        None => rows.push(turn),
                        Some(kind) => losses.push(Loss {
                            kind,
                            cause: "bad".to_owned(),
                            turns: vec![turn],
                        }),
                    }
                }
            }
            rank.rounds_decoded += 1;
            rank.decoded.push_back(rows);
            rank.schedule.decoded(losses, 1000).unwrap();
        }
    }

    fn send(&mut self, actions: &[Action]) {
        let mut maximum = Numbers::default();
        for action in actions {
            let Action::Send(numbers) = action else {
                unreachable!()
            };
            maximum.report_bytes = maximum.report_bytes.max(numbers.report_bytes);
            maximum.batch_bytes = maximum.batch_bytes.max(numbers.batch_bytes);
            maximum.rounds_to_leave = maximum.rounds_to_leave.max(numbers.rounds_to_leave);
        }
        self.under_way.push_back(maximum);
        self.exchanges += 1;
    }

    fn receive(&mut self) {
        let maximum = self.under_way.pop_front().unwrap();
        let ranks = self.ranks.iter().filter(|_| maximum.report_bytes > 0);
        let reports: Vec<_> = ranks.map(|rank| rank.schedule.report().to_vec()).collect();
        for rank in &mut self.ranks {
            rank.schedule.received(maximum, &reports).unwrap();
        }
    }

    /// Moves rows as the steps say, and checks that each rank has what it sends and trains on.
    fn batches(&mut self, actions: &[Action]) -> Batches {
        let steps = actions.iter().map(|action| match action {
            Action::Step(step) => step,
            _ => unreachable!(),
        });
        let (mut sent, mut expected) = (BTreeSet::new(), BTreeSet::new());
        let mut passed = Vec::new();
        for (number, (rank, step)) in self.ranks.iter_mut().zip(steps.clone()).enumerate() {
            let Some(gathered) = &step.gathered else {
                continue;
            };
            rank.held
                .extend(rank.decoded.drain(..gathered.rounds as usize).flatten());
            for (to, turns) in &gathered.sends {
                assert!(turns.iter().all(|turn| rank.held.contains(turn)));
                passed.push((*to, turns));
                sent.insert((number, *to));
            }
            expected.extend(gathered.senders.iter().map(|from| (*from, number)));
        }
        assert_eq!(sent, expected);
        for (to, turns) in passed {
            self.ranks[to].held.extend(turns);
        }
        let mut sizes = BTreeSet::new();
        let batches = self.ranks.iter_mut().zip(steps).map(|(rank, step)| {
            let (mut rows, padding) = match &step.gathered {
                None => (rank.decoded.pop_front().unwrap(), 0),
                Some(gathered) => {
                    assert!(gathered.rows.iter().all(|turn| rank.held.contains(turn)));
                    (gathered.rows.clone(), gathered.padding)
                }
            };
            assert!(padding == 0 || step.is_last);
            sizes.insert((rows.len(), step.cursor, step.is_last));
            rows.truncate(rows.len() - padding);
            rows.iter().map(|&turn| self.ids[turn as usize]).collect()
        });
        let batches = batches.collect();
        assert_eq!(sizes.len(), 1, "the ranks' steps differ");
        batches
    }

    fn saved(&self, shape: Shape) -> Progress {
        let (plan, bytes) = (self.progress.plan().clone(), self.progress.to_bytes());
        Progress::from_bytes(plan, &bytes, self.progress.step(), shape).unwrap()
    }
}

fn sorted(steps: &[Batches]) -> Vec<u64> {
    let mut ids: Vec<_> = steps.iter().flatten().flatten().copied().collect();
    ids.sort_unstable();
    ids
}

/// Drops and damages this many of every 100 records, at random.
fn lossy(seed: u64, dropped: u64, damaged: u64) -> impl Fn(u64) -> Option<LossKind> {
    move |id| match () {
        () if mix(seed, id / 20) % 100 < damaged => Some(LossKind::Damaged),
        () if mix(!seed, id) % 100 < dropped => Some(LossKind::Dropped),
        () => None,
    }
}

/// Reads a pass in `legs` of (ranks, batch size, steps), each resumed from the state of the last.
/// It must give the rows of one rank that takes them one at a time, cut into the same steps.
fn check_resizes(start: Progress, lanes: usize, legs: &[(usize, u64, usize)], fate: Fate) {
    let alone = Group::new(start.clone(), shape(1, 1, false), Some(lanes)).read(usize::MAX, fate);
    let mut expected: Vec<_> = Vec::new();
    let (plan, position) = (start.plan().clone(), start.position());
    let mut order = PassOrder::new(plan.clone(), start.pass());
    for offset in (0..plan.info().records).filter(|&at| !position.overlaps(&(at..at + 1))) {
        expected.push(order.id_at(offset));
    }
    expected.retain(|&id| fate(id).is_none());
    expected.sort_unstable();
    assert_eq!(sorted(&alone), expected);

    let (mut rest, mut progress) = (&alone[..], start);
    for (leg, &(ranks, batch_size, steps)) in legs.iter().enumerate() {
        let shape = shape(ranks, batch_size, false);
        let mut group = Group::new(progress, shape, (leg == 0).then_some(lanes));
        let most = if leg + 1 == legs.len() {
            usize::MAX
        } else {
            steps
        };
        for step in group.read(most, fate) {
            let rows = rest.split_off(..rest.len().min(shape.step_rows() as usize));
            assert_eq!(sorted(&[step]), sorted(rows.unwrap()));
        }
        if group.is_over {
            break;
        }
        progress = group.saved(shape);
    }
    assert_eq!(rest, [] as [Batches; 0]);
}

/// A version 1 state, with these offsets consumed.
fn old_state(plan: &Arc<Plan>, consumed: &[(u64, u64)]) -> Progress {
    let (mut position, records) = (Position::new(plan.info(), 2), plan.info().records);
    for &(start, length) in consumed {
        // The first record stays, so that the pass is not over.
        position.insert(1 + start % records..1 + start % records + length);
    }
    Progress::from_bytes(plan.clone(), &position.to_bytes(), 3, shape(2, 4, false)).unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 96,
        rng_seed: RngSeed::Fixed(12),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_ranks_get_the_same_rows_through_drops_damage_resizes_and_old_positions(
        seed: u64,
        chunks in 1..30_usize,
        lanes in 1..100_usize,
        consumed in prop::collection::vec((0..2000_u64, 1..200_u64), 0..5),
        legs in prop::collection::vec((1..24_usize, 1..9_u64, 1..6_usize), 1..5),
        dropped in prop::sample::select(&[0, 0, 1, 50, 97, 100][..]),
        damaged in prop::sample::select(&[0, 0, 20][..]),
    ) {
        let start = old_state(&files(chunks, seed), &consumed);
        check_resizes(start, lanes, &legs, &lossy(seed, dropped, damaged));
    }

    #[test]
    fn a_resume_on_the_same_ranks_gives_each_rank_the_same_batches(
        seed: u64,
        ranks in 1..9_usize,
        batch_size in 1..9_u64,
        drop_last: bool,
        steps in 1..8_usize,
        dropped in prop::sample::select(&[0, 2, 40][..]),
    ) {
        let (start, fate) = (Progress::new(files(30, seed)), lossy(seed, dropped, 0));
        let shape = shape(ranks, batch_size, drop_last);
        let unbroken = Group::new(start.clone(), shape, None).read(usize::MAX, &fate);
        let mut first = Group::new(start.clone(), shape, None);
        let mut resumed = first.read(steps, &fate);
        resumed.extend(Group::new(first.saved(shape), shape, None).read(usize::MAX, &fate));
        prop_assert_eq!(&resumed, &unbroken);
        let rows = (0..start.plan().info().records).filter(|&id| fate(id).is_none());
        prop_assert_eq!(unbroken.len() as u64, shape.steps(rows.count() as u64));
    }
}

#[test]
fn thousands_of_ranks_get_the_same_rows_too() {
    let start = old_state(&files(300, 1), &[(100, 50), (7000, 1)]);
    check_resizes(
        start.clone(),
        8192,
        &[(4096, 1, 2), (3, 500, 1)],
        &lossy(1, 0, 0),
    );
    let few_drops = |id| (id % 1000 == 7).then_some(LossKind::Dropped);
    check_resizes(start, 64, &[(5, 2000, 1), (4096, 1, 1)], &few_drops);
}

#[test]
fn the_ranks_batches_in_a_row_are_the_batch_of_one_rank() {
    let read = |ranks| {
        let mut group = Group::new(
            Progress::new(files(20, 3)),
            shape(ranks, 12 / ranks as u64, true),
            None,
        );
        let steps = group.read(usize::MAX, &|_| None);
        steps.iter().map(|step| step.concat()).collect::<Vec<_>>()
    };
    assert!([2, 3, 4].iter().all(|&ranks| read(ranks) == read(1)));
}

#[test]
fn short_steps_share_an_exchange() {
    let mut group = Group::new(Progress::new(files(100, 5)), shape(2, 2, false), None);
    let steps = group.read(usize::MAX, &|_| None).len() as u64;
    assert!(
        group.exchanges < steps / 20,
        "{} in {steps}",
        group.exchanges
    );
}

#[test]
fn an_error_comes_at_its_step_and_costs_only_its_record() {
    let plan = Arc::new(Plan::of_length(40, TaskSize::Default, None).unwrap());
    for ranks in [1, 2] {
        let fate = |id| matches!(id, 17 | 39).then_some(LossKind::Raised);
        let mut group = Group::new(
            Progress::new(plan.clone()),
            shape(ranks, 4 / ranks as u64, false),
            None,
        );
        let mut steps = group.read(4, &fate);
        assert_eq!(group.errors, 0);
        steps.extend(group.read(usize::MAX, &fate));
        assert_eq!((group.errors, sorted(&steps).len()), (2, 38));
        assert_eq!(group.ranks[0].schedule.failures(0).unwrap().failed, 2);
    }
}

#[test]
fn a_share_for_others_is_cut_from_the_end_on_all_ranks() {
    let plan = Arc::new(Plan::of_length(4000, TaskSize::Default, None).unwrap());
    for ranks in [1, 4] {
        let mut group = Group::new(Progress::new(plan.clone()), shape(ranks, 2, false), None);
        let mut steps = group.read(3, &|_| None);
        group.ranks[0].schedule.share_with(1);
        steps.extend(group.read(usize::MAX, &|_| None));
        let end = group.ranks[ranks - 1].schedule.early_end().unwrap();
        assert!((2000..2100).contains(&end), "{end}");
        assert_eq!(sorted(&steps), Vec::from_iter(0..end));
    }
}

#[test]
fn a_state_has_a_fixed_size_and_damage_to_it_is_refused() {
    let (plan, shape) = (files(200, 9), shape(2, 512, false));
    let mut group = Group::new(Progress::new(plan.clone()), shape, None);
    group.read(3, &lossy(9, 50, 0));
    let bytes = group.progress.to_bytes();
    assert!(bytes.len() < 100);
    for at in 0..bytes.len() {
        let mut damaged = bytes.clone();
        damaged[at] ^= 1;
        for bad in [&damaged[..], &bytes[..at]] {
            assert!(Progress::from_bytes(plan.clone(), bad, 0, shape).is_err());
        }
    }
}

#[test]
fn unread_records_stop_all_ranks_at_the_step_that_needs_them() {
    let plan = Arc::new(Plan::of_length(400, TaskSize::Default, None).unwrap());
    for (ranks, damaged) in [(1, 17), (2, 16), (4, 399), (4, 0)] {
        let shape = shape(ranks, 4 / ranks as u64, false);
        let mut group = Group::new(Progress::new(plan.clone()), shape, None);
        for rank in &mut group.ranks {
            rank.schedule.outcomes.skips_unread = false;
        }
        let steps = group.read(usize::MAX, &|id| {
            (id == damaged).then_some(LossKind::Damaged)
        });
        assert_eq!((group.errors, steps.len() as u64), (1, damaged / 4));
        assert_eq!(group.progress.cursor(), damaged / 4 * 4);
    }
}
