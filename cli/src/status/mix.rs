//! Lays the sources of a mix out as text.

use croupier_client::{JobStatus, SourceStatus};
use croupier_master::{latest_failures, mix_activity, mix_trainer, wait_summary};
use croupier_proto::text::printable;

use super::words;
use crate::terminal::counted;

const FAILURES_SHOWN: usize = 10;

pub fn render(name: &str, jobs: &[&JobStatus]) -> String {
    let sources = counted(jobs.len() as u64, "source");
    let mut lines = vec![
        format!("Mix {}: {sources}", printable(name)),
        format!("  {}", mix_activity(jobs).0),
    ];
    let loader = mix_trainer(jobs).filter(|trainer| trainer.waits.is_some());
    lines.extend(loader.map(|trainer| format!("  Waits for data: {}", wait_summary(trainer))));
    lines.extend(table(jobs));
    let mut failures = jobs.iter().flat_map(|job| {
        let (pass, failures) = latest_failures(job);
        let source = printable(job.source.as_ref().map_or("", |source| &source.name));
        let line = move |failure| format!("  {source}, pass {pass}: {}", words::failure(failure));
        failures.iter().map(line)
    });
    if let Some(first) = failures.next() {
        lines.extend(["Failures:".to_owned(), first]);
        lines.extend(failures.by_ref().take(FAILURES_SHOWN - 1));
    }
    if let more @ 1.. = failures.count() {
        lines.push(format!("  and {more} more, which --json lists"));
    }
    lines.join("\n")
}

/// A line for each of `jobs` that is a source, under headings. No lines if none is.
pub fn table(jobs: &[&JobStatus]) -> Vec<String> {
    const HEADINGS: [&str; 8] = [
        "WEIGHT", "PASSES", "RECORDS", "TOKENS", "DROPPED", "FAILED", "CUT", "SOURCE",
    ];
    let sources = jobs.iter().filter_map(|job| job.source.as_ref());
    let mut rows: Vec<_> = sources.map(cells).collect();
    if !rows.is_empty() {
        rows.insert(0, HEADINGS.map(str::to_owned));
    }
    let width = |column: usize| rows.iter().map(|row| row[column].len()).max();
    let widths: Vec<_> = (0..HEADINGS.len()).filter_map(width).collect();
    let line = |[figures @ .., name]: &[String; 8]| {
        let padded = figures.iter().zip(&widths);
        let padded = padded.map(|(figure, &width)| format!("  {figure:>width$}"));
        format!("{}  {name}", padded.collect::<String>())
    };
    rows.iter().map(line).collect()
}

fn cells(source: &SourceStatus) -> [String; 8] {
    let cut = match source.cut {
        0 => "0".to_owned(),
        cut => format!("{cut} ({})", counted(source.cut_tokens, "token")),
    };
    [
        percent(source.weight),
        source.passes.to_string(),
        source.records.to_string(),
        source.tokens.to_string(),
        source.dropped.to_string(),
        source.failed.to_string(),
        cut,
        printable(&source.name),
    ]
}

/// To three significant digits, so that a tiny share does not look like none.
fn percent(share: f64) -> String {
    let rounded = format!("{:.2e}", share * 100.0);
    match rounded.parse::<f64>() {
        Ok(percent) if percent == 0.0 || percent >= 1e-6 => format!("{percent}%"),
        _ => format!("{rounded}%"),
    }
}
