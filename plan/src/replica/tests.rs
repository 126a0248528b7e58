//! Replicas whose weights count each record, under a master that deals anything to anyone.

use croupier_proto::mix;

use super::*;
use crate::TaskSize;

const RECORDS: u64 = 23;
const PASSES: u64 = 3;

struct Dice(u64);

impl Dice {
    fn below(&mut self, bound: u64) -> u64 {
        self.0 = mix(self.0, 0);
        self.0 % bound
    }
}

/// How often each offset of each pass is in the weights.
type Weights = BTreeMap<(u64, u64), u32>;

struct Member {
    replica: Replica,
    weights: Weights,
    step: u64,
    gradient: Vec<(u64, u64)>,
}

fn plan() -> Arc<Plan> {
    let plan = Plan::of_length(RECORDS, TaskSize::Default, None);
    plan.unwrap().into()
}

impl Member {
    fn new() -> Self {
        Self {
            replica: Replica::new(plan()),
            weights: Weights::new(),
            step: 0,
            gradient: Vec::new(),
        }
    }

    fn train_on_a_batch(&mut self, number: u64, dice: &mut Dice) {
        let (replica, first) = (&mut self.replica, dice.below(RECORDS));
        let offsets = (0..4).map(|at| (first + 5 * at) % RECORDS).collect();
        replica.add(number, replica.trained().pass(), offsets);
        replica.take_finished();
        let next = replica.next_batch();
        if let Some(number) = next {
            let (pass, offsets) = &replica.batches[&number];
            let due = offsets.iter().zip(replica.due(number)).filter(|it| it.1);
            self.gradient
                .extend(due.map(|(offset, _)| (*pass, *offset)));
        }
        replica.hand_out(next);
    }

    fn heal(&mut self, (step, weights, trained): &(u64, Weights, Position)) {
        (self.step, self.weights) = (*step, weights.clone());
        self.replica.load(trained.clone(), true).unwrap();
    }
}

fn run(seed: u64) -> Weights {
    let (mut dice, mut members) = (Dice(seed), [(); 3].map(|()| Member::new()));
    let heals_early = dice.below(2) == 0;
    for round in 0..100_000 {
        let ahead = members.iter().max_by_key(|member| member.step).unwrap();
        if ahead.replica.trained().pass() == PASSES {
            return ahead.weights.clone();
        }
        let latest = (
            ahead.step,
            ahead.weights.clone(),
            ahead.replica.trained().clone(),
        );
        let mut claims = Vec::new();
        let (mut places, mut sum) = (Vec::new(), Vec::new());
        for member in &mut members {
            member.gradient.clear();
            for batch in 0..=dice.below(2) {
                member.train_on_a_batch(2 * round + batch, &mut dice);
            }
            if heals_early && member.step < latest.0 {
                member.heal(&latest);
            }
            let counts = member.step == latest.0 && dice.below(10) > 0;
            places.push(counts.then_some(claims.len()));
            if counts {
                claims.push(member.replica.claim());
                sum.extend(member.gradient.iter().copied());
            }
        }
        for (member, place) in members.iter_mut().zip(places) {
            let is_committed = dice.below(8) > 0 && member.replica.tally(&claims).unwrap();
            if member.step < latest.0 {
                member.heal(&latest);
            }
            if member.replica.conclude(is_committed, place).trains {
                sum.iter()
                    .for_each(|record| *member.weights.entry(*record).or_default() += 1);
            }
            member.step += u64::from(is_committed);
            if dice.below(40) == 0 {
                *member = Member::new();
            }
        }
    }
    panic!("seed {seed} never ends");
}

#[test]
fn the_surviving_weights_count_each_record_once() {
    let all = (0..PASSES).flat_map(|pass| (0..RECORDS).map(move |offset| ((pass, offset), 1)));
    let once: Weights = all.collect();
    for seed in 0..300 {
        assert_eq!(run(seed), once, "seed {seed}");
    }
}

#[test]
fn zeroed_gradients_take_their_batches_out_of_the_step() {
    let mut replica = Replica::new(plan());
    replica.conclude(true, Some(0));
    for number in 0..2 {
        replica.add(number, 0, vec![2 * number]);
        replica.hand_out(replica.next_batch());
    }
    assert_eq!(replica.claim(), [0, 0, 1, 2, 3]);
    replica.forget_gradients();
    assert_eq!(
        (replica.claim(), replica.next_batch()),
        (vec![0, 2, 3], Some(0))
    );
}

#[test]
fn claims_that_make_no_sense_are_refused() {
    for claim in [vec![0, 1], vec![0, 2, 2], vec![0, -1, 3]] {
        assert!(Replica::new(plan()).tally(&[claim]).is_err());
    }
}

#[test]
fn strays_show_a_rival_unless_a_clean_pass_lies_between() {
    for (passes, has_rival) in [([0, 0, 0], true), ([0, 1, 2], true), ([0, 1, 3], false)] {
        let mut replica = Replica::new(plan());
        for pass in passes {
            assert!(!replica.has_rival());
            let trained = Position::new(plan().info(), pass);
            replica.load(trained, false).unwrap();
            replica.master_is_ahead(|_| false);
            assert!(replica.tally(&[replica.claim()]).unwrap());
            assert!(replica.conclude(true, Some(0)).restores);
        }
        assert_eq!(replica.has_rival(), has_rival, "{passes:?}");
    }
}
