//! What `croupier.map` calls.

mod batch;
mod run;
mod worker;

use pyo3::prelude::*;

pub fn add_to(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("MAP_NOTE_KEY", croupier_map::NOTE_KEY)?;
    module.add_class::<batch::PyMapBatch>()?;
    module.add_class::<run::PyMapRun>()?;
    module.add_class::<run::PyPrivateMaster>()?;
    module.add_class::<worker::PyMapWorker>()
}
