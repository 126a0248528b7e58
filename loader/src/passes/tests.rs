//! A Loader without data, used in random ways. It calls `Passes` as the Python one does.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const STEPS: u64 = 4;
/// Stands for the line of each call that is no look.
const LOOP: i64 = -1;

/// A pass, and how many of its steps are done.
type Bookmark = (u64, u64);

struct Loader {
    passes: Passes<Bookmark>,
    at: Bookmark,
    is_begun: bool,
}

#[derive(Clone, Copy, Debug)]
enum Use {
    /// A `for` loop, which breaks after this many batches.
    Loop(u64),
    Steps(u64),
    SetEpoch(u64),
    Load(Bookmark),
    Save,
}

impl Loader {
    fn new() -> Self {
        Self {
            passes: Passes::new(&[]),
            at: (0, 0),
            is_begun: false,
        }
    }

    fn go(&mut self, state: Option<Bookmark>) {
        if let Some(state) = state {
            (self.at, self.is_begun) = (state, false);
        }
    }

    fn upcoming(&self) -> Bookmark {
        match self.is_begun {
            true => (self.at.0 + 1, 0),
            false => self.at,
        }
    }

    fn step(&mut self) -> Bookmark {
        let (pass, step) = self.at;
        self.is_begun = step + 1 < STEPS;
        self.at = (pass + u64::from(!self.is_begun), (step + 1) % STEPS);
        (pass, step)
    }

    fn iterate(&mut self, caller: i64, batches: u64) -> Vec<Bookmark> {
        if self.passes.take_spent() {
            return Vec::new();
        }
        let start = self.passes.before_iteration(caller, self.upcoming());
        self.go(start);
        let unfinished = self.is_begun.then_some(self.at);
        self.go(Some(self.upcoming()));
        self.passes.begin(caller, self.at.0, self.at, unfinished);
        let mut taken = vec![self.step()];
        for _ in 1..batches {
            self.passes.forget_looks();
            if self.is_begun {
                taken.push(self.step());
            }
        }
        self.passes.close_iteration();
        taken
    }

    fn apply(&mut self, what: Use) -> Vec<Bookmark> {
        match what {
            Use::Loop(batches) => return self.iterate(LOOP, batches),
            Use::Save => return vec![self.passes.state_to_save().unwrap_or(self.at)],
            Use::Steps(count) => {
                let start = self.passes.undo_looks(true);
                self.go(start);
                self.passes.take_spent();
                self.passes.begin_stepping();
                return (0..count).map(|_| self.step()).collect();
            }
            Use::SetEpoch(epoch) => {
                let start = self.passes.before_set_epoch(epoch);
                self.go(start);
                if self.passes.set_epoch(epoch) && (self.is_begun || epoch != self.at.0) {
                    self.go(Some((epoch, 0)));
                }
            }
            Use::Load(state) => {
                self.go(Some(state));
                self.passes.load(state.0, state.1);
            }
        }
        Vec::new()
    }
}

fn uses() -> impl Strategy<Value = Use> {
    prop_oneof![
        (2..=STEPS + 1).prop_map(Use::Loop),
        (1..2 * STEPS).prop_map(Use::Steps),
        (0..4_u64).prop_map(Use::SetEpoch),
        (0..4_u64, 0..STEPS).prop_map(Use::Load),
        Just(Use::Save),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn looks_change_nothing_that_is_trained_on_or_saved(
        script in prop::collection::vec((0..3_i64, uses()), 1..12),
    ) {
        let (mut plain, mut curious) = (Loader::new(), Loader::new());
        for (line, (looks, what)) in (0..).zip(script) {
            // A look at an empty iteration raises `StopIteration`.
            let looks = if plain.passes.habits.is_spent { 0 } else { looks };
            for look in 0..looks {
                curious.iterate(3 * line + look, 1);
            }
            prop_assert_eq!(curious.apply(what), plain.apply(what));
        }
    }

    #[test]
    fn a_loop_of_looks_gets_a_new_pass_each_time_whoever_else_looks(
        others in prop::collection::vec(any::<bool>(), 1..8),
    ) {
        let mut loader = Loader::new();
        for (pass, other_looks) in (0..).zip(others) {
            prop_assert_eq!(loader.iterate(LOOP, 1), [(pass, 0)]);
            if other_looks {
                loader.iterate(pass as i64, 1);
            }
        }
    }

    #[test]
    fn a_resumed_loop_over_epochs_repeats_and_skips_no_batch(saved in (0..3_u64, 1..=STEPS)) {
        let (epoch, done) = saved;
        let mut loader = Loader::new();
        loader.apply(Use::Load((epoch + done / STEPS, done % STEPS)));
        let rest = (epoch..4).flat_map(|epoch| {
            loader.apply(Use::SetEpoch(epoch));
            loader.apply(Use::Loop(STEPS + 1))
        });
        let expected = (epoch * STEPS + done..4 * STEPS).map(|step| (step / STEPS, step % STEPS));
        prop_assert_eq!(rest.collect::<Vec<_>>(), expected.collect::<Vec<_>>());
    }
}
