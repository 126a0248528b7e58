//! Checks requests, so that the queue sees only what is within the limits.

use croupier_proto::text::shorten;
use croupier_proto::v1::{HeartbeatRequest, SetDatasetRequest, SourceStatus, WaitStatus};
use croupier_proto::{Error, limits};
use uuid::Uuid;

use crate::queue::{JobSettings, Poll};
use croupier_plan::TaskSize;

fn invalid<T>(why: &str) -> Result<T, Error> {
    Err(Error::InvalidArgument(why.to_owned()))
}

pub(super) fn job(name: &str) -> Result<(), Error> {
    if name.is_empty() {
        return invalid("the job's name is empty");
    }
    limits::check("bytes in the job's name", name.len(), limits::NAME_BYTES)
}

pub(super) fn uuid(field: &str, text: &str) -> Result<Uuid, Error> {
    Uuid::try_parse(text).or_else(|_| {
        invalid(&format!(
            "{field} must be a UUID, such as `uuidgen` prints, and not {:?}",
            shorten(text, 64)
        ))
    })
}

pub(super) fn counter(what: &str, value: u64) -> Result<u64, Error> {
    limits::check(what, value, limits::COUNTER).map(|()| value)
}

fn label(name: &str) -> Result<(), Error> {
    limits::check(
        "bytes in the trainer's name",
        name.len(),
        limits::NAME_BYTES,
    )
}

pub(super) fn poll(name: String, pass: u64, token: u64, max_records: u64) -> Result<Poll, Error> {
    label(&name)?;
    let (pass, finished) = (counter("the pass", pass)?, counter("the token", token)?);
    Ok(Poll {
        name,
        pass,
        finished,
        max_records,
        ..Poll::default()
    })
}

fn source(source: &SourceStatus) -> Result<(), Error> {
    if source.mix.is_empty() {
        return invalid("the mix's name is empty");
    }
    for (what, name) in [
        ("bytes in the mix's name", &source.mix),
        ("bytes in the source's name", &source.name),
    ] {
        limits::check(what, name.len(), limits::NAME_BYTES)?;
    }
    if !(0.0..=1.0).contains(&source.weight) {
        return invalid(&format!(
            "the weight of source {:?} must be its share of the mix, from 0 to 1, and not {:?}",
            source.name, source.weight
        ));
    }
    for (what, count) in [
        ("the source's passes", source.passes),
        ("the source's records", source.records),
        ("the source's tokens", source.tokens),
        ("the source's dropped records", source.dropped),
        ("the source's failed records", source.failed),
        ("the source's cut documents", source.cut),
        ("the source's cut tokens", source.cut_tokens),
    ] {
        counter(what, count)?;
    }
    Ok(())
}

fn waits(waits: &WaitStatus) -> Result<(), Error> {
    let others = [("share", waits.share), ("other_ranks", waits.other_ranks)];
    for (field, share) in others.into_iter().chain(waits.causes()) {
        if !(0.0..=1.0).contains(&share) {
            return invalid(&format!(
                "waits.{field} must be a share of the time, from 0 to 1, and not {share:?}"
            ));
        }
    }
    counter("waits.window_ms", waits.window_ms).map(drop)
}

pub(super) fn heartbeat(request: &HeartbeatRequest) -> Result<(), Error> {
    request.waits.iter().try_for_each(waits)?;
    request.source.iter().try_for_each(source)?;
    label(&request.name)?;
    counter("the pass", request.pass.unwrap_or(0))?;
    counter("the newest lease", request.newest_lease)?;
    counter("the number of passes", request.passes.unwrap_or(0))?;
    limits::check(
        "leases in one heartbeat",
        request.leases.len(),
        limits::LEASES,
    )?;
    let passes = request.progress.len();
    limits::check("passes in one heartbeat", passes, limits::LEDGERS)?;
    for report in &request.progress {
        counter("the pass", report.pass)?;
        let ranges = report.passed.len().max(report.failed.len());
        limits::check("separate ranges in one pass", ranges, limits::RANGES)?;
    }
    let ranges = request
        .leases
        .iter()
        .map(|it| it.consumed.len() + it.damaged.len() + it.handed_back.len() + it.processed.len())
        .sum();
    limits::check("separate ranges in one heartbeat", ranges, limits::RANGES)
}

pub(super) fn dataset(request: &SetDatasetRequest) -> Result<(TaskSize, JobSettings), Error> {
    job(&request.job)?;
    limits::check(
        "patterns",
        request.patterns.len(),
        croupier_records::MAX_FILES,
    )?;
    match (request.length, request.patterns.is_empty()) {
        (None, true) => return invalid("a data set needs file patterns or a length"),
        (Some(_), false) => return invalid("a data set has file patterns or a length, not both"),
        _ => {}
    }
    if request.patterns.iter().any(String::is_empty) {
        return invalid("a file pattern is empty");
    }
    let longest = request.patterns.iter().map(String::len).max().unwrap_or(0);
    limits::check("bytes in a file pattern", longest, limits::PATTERN_BYTES)?;
    if request.task_timeout_ms == Some(0) {
        return invalid("the task timeout must be at least 1 ms");
    }
    counter("the number of passes", request.passes.unwrap_or(0))?;
    if request.passes == Some(0) {
        return invalid("a job must have at least 1 pass");
    }
    if request.max_failures == Some(0) {
        return invalid("max failures must be at least 1");
    }
    let task_size = TaskSize::from(request.task_size);
    // Check now, so that a bad size is refused before the files are indexed.
    task_size.check()?;
    let (task_timeout, max_failures) = (request.task_timeout_ms, request.max_failures);
    Ok((
        task_size,
        JobSettings {
            task_timeout,
            max_failures,
            temporary: request.temporary,
        },
    ))
}
