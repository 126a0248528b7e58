//! The blows that can fall between any two events. Other faults are drawn in the step that they spoil.

use crate::masters::Masters;
use crate::peers::Peer;
use crate::stage::{Count, Stage};

pub fn strike(stage: &mut Stage, masters: &mut Masters, peers: &mut Vec<Peer>) {
    let alive: Vec<_> = (0..peers.len()).filter(|&at| peers[at].works()).collect();
    if alive.is_empty() {
        return;
    }
    let (peer, master) = (stage.dice.pick(&alive), stage.dice.index(Masters::COUNT));
    match stage.dice.within(0..=11) {
        0 => masters.crash(stage, master),
        1 => masters.freeze(stage, master),
        2 | 3 => masters.usurp(stage),
        4 => peers[peer].crash(stage),
        5 => peers[peer].freeze(stage),
        6 => peers[peer].cut_off(stage),
        7 if stage.scenario.rules.has_bytes => {
            stage.count(Count::Blips);
            stage.blip = (stage.now + stage.outage(), stage.some_records());
        }
        8 if stage.scenario.rules.has_bytes => {
            stage.count(Count::Outages);
            stage.storage_down_until = stage.now + stage.outage();
        }
        9 if alive.len() < 6 => peers.push(Peer::join(stage, peers.len())),
        _ => peers.push(Peer::operator(stage, peers.len())),
    }
}
