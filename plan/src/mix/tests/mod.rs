//! Drives the schedules of all ranks together, as the Loader's processes would.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use croupier_proto::mix;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::packing::best_fit;
use super::*;
use crate::{Loss, LossKind, PassOrder, Plan, Shape, TaskSize, made_up_files};

mod budgets;

const NAMES: [&str; 4] = ["books", "code", "chat", "web"];

/// The source's name, its pass, the record's id, and the tokens.
type Seen = (String, u64, u64, std::ops::Range<u64>);
type Row = Vec<Seen>;

/// The data, and what becomes of each record.
#[derive(Clone, Debug)]
struct World {
    /// The records of each chunk of each file, by source. A single chunk is a map-style data set.
    shapes: Vec<Vec<Vec<u32>>>,
    packing: Option<Packing>,
    /// With a budget, how many groups the records have.
    groups: Option<u64>,
    longest: u64,
    seed: u64,
}

impl World {
    fn plan(&self, source: usize) -> Arc<Plan> {
        let (shape, seed) = (&self.shapes[source], Some(self.seed));
        let plan = match &shape[..] {
            [file] if file.len() == 1 => Plan::of_length(file[0].into(), TaskSize::Default, seed),
            _ => Plan::of_files(made_up_files("/", shape, false), TaskSize::Default, seed),
        };
        plan.unwrap().into()
    }

    fn mix(&self, weights: &[Option<f64>]) -> MixProgress {
        let sources = weights.iter().enumerate();
        let source = |at: usize, weight| (NAMES[at].to_owned(), weight, self.plan(at));
        let sources = sources.filter_map(|(at, weight)| Some(source(at, (*weight)?)));
        MixProgress::of_mix(sources.collect(), self.packing).unwrap()
    }

    /// Its tokens, or why it is lost. Record 0 never is, so that no source is barren.
    fn fate(&self, id: u64) -> Result<u64, LossKind> {
        match (mix(self.seed, id) % 16, self.packing) {
            (0, _) if id > 0 => Err(LossKind::Damaged),
            (1, _) if id > 0 => Err(LossKind::Raised),
            (2..5, _) if id > 0 => Ok(0),
            (_, None) if self.groups.is_none() => Ok(1),
            _ => Ok(1 + mix(id, self.seed) % self.longest),
        }
    }

    fn group(&self, id: u64) -> u64 {
        mix(id, 1) % self.groups.unwrap_or(1)
    }

    /// The tokens of a record that are to be trained on.
    fn due(&self, id: u64) -> u64 {
        let whole = self.packing.filter(|packing| !packing.splits);
        let longest = whole.map_or(u64::MAX, |packing| packing.length);
        self.fate(id).unwrap_or(0).min(longest)
    }
}

struct Rank {
    schedule: MixSchedule,
    orders: VecDeque<Vec<SourceOffsets>>,
    /// What it has told its readers that it will take, by source.
    wanted: Vec<Box<dyn Iterator<Item = Place>>>,
    /// By key, the pass and the id.
    held: HashMap<u64, (u64, u64)>,
}

struct Group<'a> {
    world: &'a World,
    progress: MixProgress,
    ranks: Vec<Rank>,
    decoded: Vec<u64>,
    is_over: bool,
}

impl<'a> Group<'a> {
    fn new(world: &'a World, mut progress: MixProgress, size: (usize, u64), ahead: usize) -> Self {
        let rank = |rank| {
            let shape = Shape {
                ranks: size.0,
                rank,
                batch_size: size.1,
                drop_last: false,
            };
            let mut schedule = MixSchedule::begin(&mut progress, shape, None, ahead).unwrap();
            schedule.skip_unread();
            if world.groups.is_some() {
                schedule.use_budget(Budget {
                    has_sizes: world.longest > 1,
                });
            }
            let walks = (0..progress.sources().len()).map(|at| schedule.walk(at).clone());
            let wanted = walks.map(|walk| Box::new(walk.held_by(rank)) as Box<_>);
            Rank {
                wanted: wanted.collect(),
                schedule,
                orders: VecDeque::new(),
                held: HashMap::new(),
            }
        };
        Self {
            ranks: (0..size.0).map(rank).collect(),
            world,
            progress,
            decoded: vec![0; size.0],
            is_over: false,
        }
    }

    /// The real rows of the next step. Without packing they are sorted.
    fn step(&mut self) -> Vec<Row> {
        loop {
            let ranks = self.ranks.iter_mut();
            let actions: Vec<_> = ranks.map(|rank| rank.schedule.poll().unwrap()).collect();
            let kind = std::mem::discriminant;
            assert!(actions.iter().all(|each| kind(each) == kind(&actions[0])));
            if let MixAction::Decode = actions[0] {
                self.decode();
            }
            let steps = actions.into_iter().filter_map(|action| match action {
                MixAction::Step(step) | MixAction::End(step) => Some(*step),
                _ => None,
            });
            let steps: Vec<_> = steps.collect();
            if !steps.is_empty() {
                return self.take(&steps);
            }
        }
    }

    fn decode(&mut self) {
        let mut reports = Vec::new();
        for (number, rank) in self.ranks.iter_mut().enumerate() {
            // Only some ranks have workers, which take orders early.
            while number % 2 == 0 || rank.orders.is_empty() {
                let Some(order) = rank.schedule.order() else {
                    break;
                };
                rank.orders.push_back(order);
            }
            let mut report = Report::default();
            for part in rank.orders.pop_front().unwrap() {
                let plan = self.progress.sources()[part.source].plan();
                let mut order = PassOrder::new(plan.clone(), part.pass);
                for (key, offset) in part.keys.into_iter().zip(part.offsets) {
                    let wanted = rank.wanted[part.source].next().unwrap();
                    assert_eq!((wanted.pass, wanted.offset), (part.pass, offset));
                    let id = order.id_at(offset);
                    self.decoded[number] += 1;
                    rank.held.insert(key, (part.pass, id));
                    let (cause, turns) = (String::new(), vec![key]);
                    match self.world.fate(id) {
                        Ok(size) => {
                            report.sizes.push(size);
                            report.groups.push(self.world.group(id));
                        }
                        Err(kind) => report.losses.push(Loss { kind, cause, turns }),
                    }
                }
            }
            reports.push(report.to_bytes());
        }
        for rank in &mut self.ranks {
            rank.schedule.decoded(&reports).unwrap();
        }
    }

    fn take(&mut self, steps: &[MixStep]) -> Vec<Row> {
        let mut rows = Vec::new();
        for (
            rank,
            MixStep {
                dealt, progress, ..
            },
        ) in steps.iter().enumerate()
        {
            let slack = usize::from(self.world.groups.is_some());
            assert!(dealt.rows.len().abs_diff(steps[0].dealt.rows.len()) <= slack);
            assert_eq!(progress.to_bytes(), steps[0].progress.to_bytes());
            for (sender, step) in steps.iter().enumerate() {
                let sends = step.dealt.sends.contains_key(&rank);
                assert_eq!(sends, dealt.senders.contains(&sender));
            }
            let seen = |piece: &Piece| {
                let sends = &steps[piece.holder].dealt.sends;
                assert!(piece.holder == rank || sends[&rank].contains(piece));
                let (pass, id) = self.ranks[piece.holder].held[&piece.key];
                let name = progress.sources()[piece.source].name().to_owned();
                (name, pass, id, piece.tokens.clone())
            };
            let real = &dealt.rows[..dealt.rows.len() - dealt.padding];
            rows.extend(real.iter().map(|row| row.iter().map(seen).collect::<Row>()));
        }
        for (rank, step) in self.ranks.iter_mut().zip(steps) {
            assert!(
                step.dealt
                    .used_up
                    .iter()
                    .all(|key| rank.held.remove(key).is_some())
            );
        }
        if self.world.packing.is_none() {
            rows.sort_by_key(|row| (row[0].0.clone(), row[0].1, row[0].2));
        }
        self.progress = steps[0].progress.clone();
        self.is_over = steps[0].is_last || rows.is_empty();
        rows
    }
}

/// Each token came once, each pass before the latest is complete, and the accounts say so.
fn check_tokens(world: &World, rows: &[Row], progress: &MixProgress) {
    let mut given: BTreeMap<(&str, u64, u64), u64> = BTreeMap::new();
    let mut latest: HashMap<&str, u64> = HashMap::new();
    let packing = world.packing.unwrap_or(Packing::NONE);
    for row in rows {
        assert!(
            row.iter()
                .map(|seen| seen.3.end - seen.3.start)
                .sum::<u64>()
                <= packing.length
        );
        for (name, pass, id, tokens) in row {
            assert_eq!(
                given.insert((name, *pass, *id), tokens.end).unwrap_or(0),
                tokens.start
            );
            assert!(packing.splits || tokens.end == world.due(*id));
            assert!(
                latest
                    .insert(name, *pass)
                    .is_none_or(|before| before <= *pass)
            );
        }
    }
    for source in progress.sources() {
        let (name, records) = (source.name(), source.plan().info().records);
        let passes = source.start().pass() + u64::from(!progress.is_endless);
        for (pass, id) in (0..passes).flat_map(|pass| (0..records).map(move |id| (pass, id))) {
            assert_eq!(
                given.get(&(name, pass, id)).map_or(0, |end| *end),
                world.due(id)
            );
        }
        let ends = || {
            given
                .range((name, 0, 0)..(name, u64::MAX, 0))
                .map(|(_, end)| end)
        };
        let tokens = ends().sum::<u64>() * u64::from(world.packing.is_some());
        let account = source.account();
        assert_eq!(
            (account.records, account.tokens),
            (ends().count() as u64, tokens)
        );
    }
}

fn worlds() -> impl Strategy<Value = World> {
    let shape = prop::collection::vec(prop::collection::vec(1..40_u32, 1..4), 1..4);
    let packing = prop::option::weighted(0.75, (1..60_u64, any::<bool>()));
    let parts = (
        prop::collection::vec(shape, NAMES.len()),
        packing,
        1..100_u64,
        any::<u64>(),
    );
    parts.prop_map(|(shapes, packing, longest, seed)| World {
        shapes,
        packing: packing.map(|(length, splits)| Packing::new(length, splits).unwrap()),
        groups: None,
        longest,
        seed,
    })
}

/// `None` leaves a source out.
fn weights() -> impl Strategy<Value = Vec<Option<f64>>> {
    let weight = prop::option::of(prop_oneof![Just(0.0), Just(0.001), 0.1..5.0]);
    (
        0.1..1.0,
        prop::collection::vec(weight, NAMES.len()),
        0..NAMES.len(),
    )
        .prop_map(|(positive, mut weights, at)| {
            weights[at] = Some(positive);
            weights
        })
}

/// The ranks, which divide a step of 12 rows, how many rounds they order ahead, and their steps.
fn stints() -> impl Strategy<Value = Vec<(usize, usize, usize)>> {
    let ranks = prop::sample::select(&[1, 2, 3, 4, 6, 12][..]);
    prop::collection::vec((ranks, 1..6_usize, 0..6_usize), 1..5)
}

fn resumed<'a>(
    world: &'a World,
    fresh: &MixProgress,
    state: &[u8],
    ranks: usize,
    ahead: usize,
) -> Group<'a> {
    let progress = fresh.load(state).unwrap().0;
    Group::new(world, progress, (ranks, 12 / ranks as u64), ahead)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 150,
        rng_seed: RngSeed::Fixed(14),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_mix_has_the_same_steps_through_resizes(
        world in worlds(), weights in weights(), stints in stints(),
    ) {
        let fresh = world.mix(&weights);
        let (mut unbroken, mut state) = (resumed(&world, &fresh, &[], 1, 1), Vec::new());
        for (ranks, ahead, steps) in stints {
            let mut group = resumed(&world, &fresh, &state, ranks, ahead);
            for _ in 0..steps {
                prop_assert_eq!(group.step(), unbroken.step());
            }
            state = group.progress.to_bytes();
            prop_assert_eq!(&state, &unbroken.progress.to_bytes());
        }
    }

    #[test]
    fn each_token_comes_once_through_changes_of_the_mix(
        world in worlds(), stages in prop::collection::vec((weights(), stints()), 1..5),
    ) {
        let (mut rows, mut state) = (Vec::new(), Vec::new());
        for (weights, stints) in stages {
            for (ranks, ahead, steps) in stints {
                let progress = world.mix(&weights).load(&state).unwrap().0;
                let mut group = Group::new(&world, progress, (ranks, ahead as u64), ahead);
                (0..steps).for_each(|_| rows.extend(group.step()));
                state = group.progress.to_bytes();
            }
        }
        let all = world.mix(&[Some(1.0); NAMES.len()]);
        check_tokens(&world, &rows, &all.load(&state).unwrap().0);
    }

    #[test]
    fn one_packed_pass_ends_with_each_token_once(world in worlds(), stints in stints()) {
        let Some(packing) = world.packing else { return Ok(()) };
        let fresh = MixProgress::of_one("data".to_owned(), world.plan(0), Some(packing)).unwrap();
        let (mut unbroken, mut state) = (resumed(&world, &fresh, &[], 1, 1), Vec::new());
        let mut rows = Vec::new();
        for (ranks, ahead, steps) in stints.into_iter().chain([(3, 2, usize::MAX)]) {
            let mut group = resumed(&world, &fresh, &state, ranks, ahead);
            for _ in 0..steps {
                if unbroken.is_over {
                    break;
                }
                let step = group.step();
                prop_assert_eq!(&step, &unbroken.step());
                prop_assert_eq!(group.is_over, unbroken.is_over);
                rows.extend(step);
            }
            state = group.progress.to_bytes();
        }
        check_tokens(&world, &rows, &unbroken.progress);
    }

    #[test]
    fn no_choice_of_documents_fills_a_row_better(
        sizes in prop::collection::vec(1..40_u64, 1..10), room in 40..80_u64,
    ) {
        let sum = |places: &[usize]| places.iter().map(|place| sizes[*place]).sum::<u64>();
        let with_the_first = (0..1_u32 << sizes.len()).filter(|set| set & 1 == 1);
        let sums = with_the_first.map(|set| {
            sum(&(0..sizes.len()).filter(|place| set >> place & 1 == 1).collect::<Vec<_>>())
        });
        let chosen = best_fit(&sizes, room);
        prop_assert!(chosen[0] == 0 && chosen.is_sorted_by(|first, next| first < next));
        prop_assert_eq!(Some(sum(&chosen)), sums.filter(|sum| *sum <= room).max());
    }

    #[test]
    fn a_state_with_any_numbers_is_refused_or_runs(at in 0..400_usize, byte in any::<u8>()) {
        let world = large_world(Packing::new(30, false).ok());
        let fresh = world.mix(&[Some(1.0), Some(2.0)]);
        let mut group = resumed(&world, &fresh, &[], 1, 1);
        group.step();
        let sealed = group.progress.to_bytes();
        let mut body = sealed[4..sealed.len() - 4].to_vec();
        let at = at % body.len();
        body[at] = byte;
        let state = crate::state::seal(crate::state::Kind::Mix, &body);
        if fresh.load(&state).is_ok() {
            prop_assert_eq!(resumed(&world, &fresh, &state, 2, 2).step().len(), 12);
        }
    }
}

fn large_world(packing: Option<Packing>) -> World {
    World {
        shapes: vec![vec![vec![500; 8]; 4]; NAMES.len()],
        packing,
        groups: None,
        longest: 20,
        seed: 3,
    }
}

#[test]
fn fifty_shares_hold_over_any_thousand_rows() {
    let weights: Vec<_> = (1..=50).map(|n| ("", f64::from(n).powi(3))).collect();
    let total: f64 = weights.iter().map(|each| each.1).sum();
    let mut chooser = shares::Chooser::new(shares::shares(&weights).unwrap(), vec![0; 50]);
    let mut choose = |_| {
        let source = chooser.choose(1);
        chooser.charge(source, 1);
        source
    };
    let rows: Vec<_> = (0..20_000).map(&mut choose).collect();
    for window in rows.windows(1000).step_by(97) {
        for (source, (_, weight)) in weights.iter().enumerate() {
            let count = window.iter().filter(|row| **row == source).count();
            assert!((count as f64 - 1000.0 * weight / total).abs() < 3.0);
        }
    }
}

#[test]
fn ranks_share_the_decoding_and_read_few_lanes_twice() {
    let world = large_world(None);
    for ranks in [2, 3, 7, 16] {
        let progress = world.mix(&[Some(0.6), Some(0.3), Some(0.09), Some(0.01)]);
        let mut group = Group::new(&world, progress, (ranks, 16), 1);
        (0..20).for_each(|_| drop(group.step()));
        let mean = group.decoded.iter().sum::<u64>() as f64 / ranks as f64;
        let is_even = |count: &u64| (*count as f64 / mean - 1.0).abs() < 0.25;
        assert!(group.decoded.iter().all(is_even), "{:?}", group.decoded);
        let walks = (0..NAMES.len()).map(|at| group.ranks[0].schedule.walk(at));
        let read = walks.flat_map(|walk| (0..ranks).map(|rank| walk.lanes_of(rank)));
        assert!(read.sum::<usize>() <= 258 + ranks);
    }
}

/// States count on the choice of sources, the lanes, the seeds and the packing, so none can change.
#[test]
fn the_rows_and_the_state_are_pinned() {
    let world = large_world(Packing::new(30, false).ok());
    let mut progress = world.mix(&[Some(1.0), Some(2.0)]);
    progress.begin(1, Some(64)).unwrap();
    let mut group = Group::new(&world, progress, (1, 12), 1);
    let rows = format!("{:?}", [group.step(), group.step()]);
    let state = group.progress.to_bytes();
    let sums = [rows.as_bytes(), &state].map(crc32fast::hash);
    assert_eq!(
        (sums, crate::source_seed(1, "web")),
        ([2128159487, 3603650674], 6501587829751960363)
    );
}
