//! The only source of chance: SplitMix64, so that no library's next version changes a seed's run.

use std::ops::RangeInclusive;

pub struct Rng(u64);

impl Rng {
    pub fn new(seed: u64) -> Self {
        Self(Self(seed).roll())
    }

    pub fn roll(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let bits = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        bits ^ (bits >> 31)
    }

    pub fn within(&mut self, range: RangeInclusive<u64>) -> u64 {
        range.start() + self.roll() % (range.end() - range.start() + 1)
    }

    pub fn index(&mut self, count: usize) -> usize {
        (self.roll() % count as u64) as usize
    }

    pub fn per_mille(&mut self, chance: u64) -> bool {
        self.roll() % 1000 < chance
    }

    pub fn one_in(&mut self, count: u64) -> bool {
        self.roll().is_multiple_of(count)
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.index(choices.len())]
    }

    /// From 1 to `most`, with each order of magnitude about as likely as the next.
    pub fn up_to(&mut self, most: u64) -> u64 {
        let halvings = self.within(0..=u64::from(most.max(1).ilog2()));
        self.within(1..=(most >> halvings).max(1))
    }
}
