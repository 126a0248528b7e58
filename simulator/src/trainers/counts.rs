//! What a run has come across, so that a test can tell whether its seeds reach every fault.

use std::collections::BTreeMap;

macro_rules! counts {
    ($($name:ident,)*) => {
        /// What a run can come across. The usual seeds must reach every one.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Count { $($name,)* }

        impl Count {
            pub const ALL: &[Self] = &[$(Self::$name,)*];
        }
    };
}

counts! {
    Events, Deliveries, Repeats, PassesEnded, PassesWithFailures, Skips, Restores, Reopenings,
    Revocations, Disconnections, LateCommits, SecondCommits, Displacements, ToldNo, FullHands,
    MessagesLost, MessagesDelayed, MessagesRepeated, Cuts,
    MasterCrashes, MasterFreezes, TornCommits, UnknownWrites, StoreStalls, Usurpations,
    FencedWrites, StaleAnswers, Snapshots,
    TrainerCrashes, TrainerFreezes, TrainerHangs, Closes, Interrupts,
    DeadlyRecords, DeadlyFailed, FrailDeaths, Exceptions, GiveUps,
    LastingDamage, PassingDamage, BadMounts, BlindReads, BlindStops, GoneReads,
    Blips, BlipReads, Outages, OutageStops,
}

pub type Tally = BTreeMap<Count, u64>;
