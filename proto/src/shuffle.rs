//! The shuffle. Leases and positions are ranges in its order, so it can never change.

const ROUNDS: usize = 6;
/// Tiny Feistel networks reach only some permutations, so short lengths use at least this width.
const MIN_BITS: u32 = 6;

/// Derives a key from `key` and `value`, with SplitMix64's finaliser.
pub fn mix(key: u64, value: u64) -> u64 {
    let mut x = key.wrapping_add(value.wrapping_add(1).wrapping_mul(0x9E37_79B9_7F4A_7C15));
    x = (x ^ (x >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    x = (x ^ (x >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    x ^ (x >> 31)
}

/// A shuffled order of `0..length`. Each place is computed on demand, so a billion numbers take no
/// more memory than ten.
///
/// A Feistel network permutes the numbers below the next power of two, which is at least 64. A
/// result that is not below `length` goes through the network again. With length 10 and key 1:
///
/// ```text
/// place   0  1  2  3  4  5  6  7  8  9
/// number  1  6  9  7  3  8  0  4  2  5
///
/// at(3) walks 3 -> 43 -> 11 -> 7, and stops at the first result below 10
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Permutation {
    length: u64,
    low_bits: u32,
    high_bits: u32,
    keys: Option<[u64; ROUNDS]>,
}

impl Permutation {
    /// The order that `key` picks. Without a key, the numbers stay in order.
    pub fn new(length: u64, key: Option<u64>) -> Self {
        let bits = (u64::BITS - length.saturating_sub(1).leading_zeros()).max(MIN_BITS);
        Self {
            length,
            low_bits: bits / 2,
            high_bits: bits - bits / 2,
            keys: key.map(|key| std::array::from_fn(|round| mix(key, round as u64))),
        }
    }

    /// The number at `place`, which must be below the length.
    #[inline]
    pub fn at(&self, place: u64) -> u64 {
        self.walk(place, |keys, x| self.forward(keys, x))
    }

    /// The numbers at all places, faster than by [`at`](Self::at). The length must be below 2³².
    pub fn all(&self) -> Vec<u32> {
        let length = self.length as u32;
        let Some(keys) = &self.keys else {
            return (0..length).collect();
        };
        // A round sees only half of a number, so a small table holds all of its results.
        let table = |key, from_bits: u32, to_bits| -> Vec<_> {
            let halves = 0..1 << from_bits;
            halves
                .map(|half| scramble(half, key, to_bits) as u32)
                .collect()
        };
        let (low_bits, high_bits) = (self.low_bits, self.high_bits);
        let mut next: Vec<_> = (0..1_u64 << (low_bits + high_bits))
            .map(|x| x as u32)
            .collect();
        for pair in keys.chunks_exact(2) {
            let for_high = table(pair[0], low_bits, high_bits);
            let for_low = table(pair[1], high_bits, low_bits);
            for x in &mut next {
                *x ^= for_high[(*x & ((1 << low_bits) - 1)) as usize] << low_bits;
                *x ^= for_low[(*x >> low_bits) as usize];
            }
        }
        let beyond = next.split_off(length as usize);
        for number in &mut next {
            while *number >= length {
                *number = beyond[(*number - length) as usize];
            }
        }
        next.shrink_to_fit();
        next
    }

    /// The place of `number`, which must be below the length.
    pub fn place_of(&self, number: u64) -> u64 {
        self.walk(number, |keys, x| self.backward(keys, x))
    }

    #[inline]
    fn forward(&self, keys: &[u64; ROUNDS], x: u64) -> u64 {
        let (mut high, mut low) = self.halves(x);
        for pair in keys.chunks_exact(2) {
            high ^= scramble(low, pair[0], self.high_bits);
            low ^= scramble(high, pair[1], self.low_bits);
        }
        high << self.low_bits | low
    }

    fn backward(&self, keys: &[u64; ROUNDS], x: u64) -> u64 {
        let (mut high, mut low) = self.halves(x);
        for pair in keys.chunks_exact(2).rev() {
            low ^= scramble(high, pair[1], self.low_bits);
            high ^= scramble(low, pair[0], self.high_bits);
        }
        high << self.low_bits | low
    }

    #[inline]
    fn halves(&self, x: u64) -> (u64, u64) {
        (x >> self.low_bits, x & ((1 << self.low_bits) - 1))
    }

    #[inline]
    fn walk(&self, mut x: u64, step: impl Fn(&[u64; ROUNDS], u64) -> u64) -> u64 {
        // Only a walk that starts below the length is sure to come back below it.
        let (Some(keys), true) = (&self.keys, x < self.length) else {
            return x;
        };
        loop {
            x = step(keys, x);
            if x < self.length {
                return x;
            }
        }
    }
}

#[inline]
fn scramble(half: u64, key: u64, bits: u32) -> u64 {
    let x = (half ^ key).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    (x ^ (x >> 32)).wrapping_mul(0x94D0_49BB_1331_11EB) >> (u64::BITS - bits)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn order(length: u64, key: u64) -> Vec<u64> {
        let permutation = Permutation::new(length, Some(key));
        (0..length).map(|place| permutation.at(place)).collect()
    }

    #[test]
    fn the_order_is_pinned() {
        assert_eq!(order(10, 1), [1, 6, 9, 7, 3, 8, 0, 4, 2, 5]);
        assert_eq!(Permutation::new(1 << 40, Some(2)).at(3), 994_697_059_260);
    }

    #[test]
    fn every_length_is_permuted_and_inverted() {
        for length in (1..200).chain([1023, 1024, 1025]) {
            let permutation = Permutation::new(length, Some(length));
            let all = permutation.all().into_iter().map(u64::from);
            assert!(all.eq(order(length, length)));
            for (place, number) in (0..).zip(order(length, length)) {
                assert!(number < length);
                assert_eq!(permutation.place_of(number), place);
            }
        }
    }

    #[test]
    fn all_orders_of_a_short_run_are_about_as_likely() {
        let mut counts = std::collections::HashMap::new();
        for key in 0..12_000 {
            *counts.entry(order(4, key)).or_insert(0) += 1;
        }
        assert_eq!(counts.len(), 24);
        assert!(
            counts.values().all(|count| (420..580).contains(count)),
            "{counts:?}"
        );
    }
}
