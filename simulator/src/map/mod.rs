//! `croupier.map`: the real launcher, publishing, client core and queue, on a model of a folder.
//!
//! Any process can die or freeze at any step, and the master can lose its state. At no moment may a
//! reader see an input's output twice. Once the faults stop, a run gives each input its output.

mod folder;
mod launcher;
mod worker;
mod world;

use self::launcher::launch;
pub use self::world::Tally;
use self::world::World;

const STORM_MS: u64 = 12_000;
/// Far more than the calm needs.
const LONGEST_MS: u64 = 1_000_000;

/// From a batch to a published file.
pub const PUBLISHING_STEPS: [&str; 9] = [
    "compute",
    "stage",
    "commit",
    "hear of the commit",
    "list the rounds",
    "write a verdict",
    "publish",
    "remove what is staged",
    "remove a verdict",
];

pub fn run(seed: u64) -> Result<Tally, String> {
    let world = World::new(seed);
    let machines = world.env().rng.within(1..=3);
    while world.now() < STORM_MS {
        if world.launchers() < machines && world.env().rng.one_in(3) {
            let overwrite = world.env().may_overwrite && world.env().rng.one_in(4);
            launch(&world, overwrite);
        }
        world.disturb();
        let until = world.now() + 200;
        world.run_while(|| world.now() < until)?;
    }
    world.env().is_calm = true;
    let is_in_time = || world.now() < LONGEST_MS;
    // The first run may join a job in which the storm has failed healthy records.
    for _ in 0..2 {
        world.run_while(|| world.launchers() > 0 && is_in_time())?;
        launch(&world, false);
    }
    // Workers that are still frozen wake up now. Then one more run has nothing to compute.
    world.run_while(|| world.has_processes() && is_in_time())?;
    world.env().computed = 0;
    launch(&world, false);
    world.run_while(|| world.has_processes() && is_in_time())?;
    if !is_in_time() {
        return Err("the run never ends".to_owned());
    }
    let mut env = world.env();
    let healthy = env
        .records()
        .filter(|it| !env.is_bad(it) && !env.is_deadly(it));
    let healthy: Vec<_> = healthy.collect();
    let is_marked = env.files.contains_key("_SUCCESS");
    if !env.visible().into_keys().eq(healthy.iter().copied()) {
        return Err(format!("the folder holds {:?}", env.visible()));
    }
    if is_marked != (healthy.len() == env.records().count()) || env.computed > 0 {
        return Err(format!(
            "marked: {is_marked}; computed again: {}",
            env.computed
        ));
    }
    Ok(std::mem::take(&mut env.tally))
}
