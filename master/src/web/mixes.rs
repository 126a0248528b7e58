//! Puts the jobs of a mix's sources together.

use std::collections::HashMap;

use croupier_proto::v1::JobStatus;

/// The name of the mix that `job` is a source of.
pub fn mix_of(job: &JobStatus) -> Option<&str> {
    job.source.as_ref().map(|source| source.mix.as_str())
}

/// Groups `jobs` into one list for each mix, and one for each other job, in order of first
/// appearance. No list is empty.
pub fn by_mix<T>(jobs: &[T], status: impl Fn(&T) -> &JobStatus) -> Vec<Vec<&T>> {
    let (mut lists, mut places) = (Vec::new(), HashMap::new());
    for job in jobs {
        let end = lists.len();
        let place = mix_of(status(job)).map_or(end, |mix| *places.entry(mix).or_insert(end));
        if place == end {
            lists.push(Vec::new());
        }
        lists[place].push(job);
    }
    lists
}
