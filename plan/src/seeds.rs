//! Seeds for the sources of a mix and for the user's code. They depend on no rank, worker or batch.

use croupier_proto::mix;

/// Keeps these seeds apart from the keys of the shuffle.
const TRANSFORMS: u64 = 1;
const SAMPLERS: u64 = 2;

/// The seed from which [`record_seed`] derives the seeds of a pass's records.
pub fn pass_seed(seed: u64, pass: u64) -> u64 {
    mix(mix(seed, TRANSFORMS), pass)
}

/// The seed under which a user's sampler draws a pass.
pub fn draw_seed(seed: u64, pass: u64) -> u64 {
    mix(mix(seed, SAMPLERS), pass)
}

/// The seed of record `id`.
pub fn record_seed(pass_seed: u64, id: u64) -> u64 {
    mix(pass_seed, id)
}

/// The seed of a mix's source. Sources of one length would otherwise be shuffled alike.
pub fn source_seed(seed: u64, name: &str) -> u64 {
    name.bytes().fold(seed, |seed, byte| mix(seed, byte.into()))
}
