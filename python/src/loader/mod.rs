//! What `croupier.torch.Loader` drives.

mod batch;
mod link;
mod passes;
mod progress;
mod replica;
mod round;
mod run;
mod source;
mod waits;

use croupier_loader::batch::{IGNORED, SEQUENCE_KEYS};
use pyo3::prelude::*;

/// The seed of each of these records.
#[pyfunction]
fn record_seeds(pass_seed: u64, ids: Vec<u64>) -> Vec<u64> {
    let seed = |id| croupier_plan::record_seed(pass_seed, id);
    ids.into_iter().map(seed).collect()
}

#[pyfunction]
fn source_seed(seed: u64, name: &str) -> u64 {
    croupier_plan::source_seed(seed, name)
}

#[pyfunction]
fn draw_seed(seed: u64, pass: u64) -> u64 {
    croupier_plan::draw_seed(seed, pass)
}

pub fn add_to(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<source::PyIndexing>()?;
    module.add_class::<source::PyPlan>()?;
    module.add_class::<source::PyReaders>()?;
    module.add_class::<progress::PyProgress>()?;
    module.add_class::<link::PyLink>()?;
    module.add_class::<run::PyRun>()?;
    module.add_class::<replica::PyReplica>()?;
    module.add_class::<passes::PyPasses>()?;
    module.add_class::<run::PyStep>()?;
    module.add_class::<run::PyDealt>()?;
    module.add_class::<run::PyConsumer>()?;
    module.add_class::<round::PyRound>()?;
    module.add_class::<round::PyRecord>()?;
    module.add_class::<batch::PyLayout>()?;
    module.add_class::<batch::PyDocument>()?;
    module.add("IGNORED", IGNORED)?;
    module.add("SEQUENCE_KEYS", SEQUENCE_KEYS)?;
    module.add_function(wrap_pyfunction!(batch::pack, module)?)?;
    module.add_function(wrap_pyfunction!(batch::is_label, module)?)?;
    module.add_class::<waits::PyWaitTimer>()?;
    module.add_function(wrap_pyfunction!(draw_seed, module)?)?;
    module.add_function(wrap_pyfunction!(source_seed, module)?)?;
    module.add_function(wrap_pyfunction!(record_seeds, module)?)
}
