//! `corpora FILE COPIES FOLDER [FORMAT]`: fakes a corpus with hard links to one file, and saves its
//! index as FOLDER/data.index. Prints how many times the ranks together would read each chunk.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::{env, fs};

use anyhow::Context;
use croupier_plan::{PassOrder, Plan, Progress, Shape, TaskSize};
use croupier_records::{Catalog, FileOrder, IndexWriter, Listed, Storage};

const RANKS: [usize; 4] = [1, 8, 64, 1024];
const BATCH_SIZE: u64 = 32;
const TURNS: u64 = 1 << 20;

fn main() -> anyhow::Result<()> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let [file, copies, folder, format @ ..] = &arguments[..] else {
        anyhow::bail!("give a file, a number of copies and a folder");
    };
    let (storage, format) = (Storage::default(), format.first().map(String::as_str));
    let original = storage.list(std::slice::from_ref(file))?.remove(0);
    let index = Arc::new(storage.index(&original, format, &|_| {})?);
    let (_, ending) = file
        .rsplit('/')
        .next()
        .and_then(|it| it.split_once('.'))
        .context("no ending")?;
    fs::create_dir_all(folder)?;
    let mut catalog = Catalog::default();
    for number in 0..copies.parse()? {
        let location = format!("{folder}/{number:06}.{ending}");
        fs::hard_link(file, &location)?;
        catalog.files.push(Listed {
            location,
            ..original.clone()
        });
    }
    let indexes = vec![index; catalog.files.len()];
    let writer = IndexWriter::create(&format!("{folder}/data.index"))?;
    writer.finish(&catalog, &indexes, FileOrder::Sorted, format)?;

    let files = catalog.files.into_iter().zip(indexes).collect();
    let plan = Arc::new(Plan::of_files(files, TaskSize::Default, Some(0))?);
    let reads = RANKS.map(|ranks| reads_of_each_chunk(&plan, ranks, ranks / 3));
    println!(
        "{}",
        serde_json::to_string(&reads.into_iter().collect::<Result<Vec<_>, _>>()?)?
    );
    Ok(())
}

/// Of the records that all ranks take from the chunks that `rank` reads, it takes one in so many.
fn reads_of_each_chunk(plan: &Arc<Plan>, ranks: usize, rank: usize) -> anyhow::Result<f64> {
    let shape = Shape {
        ranks,
        rank,
        batch_size: BATCH_SIZE,
        drop_last: false,
    };
    let schedule = Progress::new(plan.clone()).begin(shape, None, None)?;
    let (rounds, mut order) = (schedule.rounds(), PassOrder::new(plan.clone(), 0));
    let (count, lanes) = (TURNS / (ranks as u64 * BATCH_SIZE), rounds.lanes());
    let (mut taken, mut chunk_ends) = (0, BTreeMap::new());
    for run in (0..count.min(rounds.count())).flat_map(|round| rounds.share(round, rank)) {
        for offset in lanes.offsets(&run).flatten() {
            taken += 1;
            if (chunk_ends.range(..=offset).next_back()).is_none_or(|(_, end)| *end <= offset) {
                let piece = order.pieces(offset..plan.info().records).remove(0);
                chunk_ends.insert(
                    offset.saturating_sub(piece.first_slot),
                    offset + piece.records,
                );
            }
        }
    }
    let read = chunk_ends
        .into_iter()
        .map(|(start, end)| start..end)
        .collect();
    let passed = lanes.offsets_in(0..TURNS);
    let of_all: u64 = passed.intersection(&read).map(|it| it.end - it.start).sum();
    Ok(of_all as f64 / f64::from(taken))
}
