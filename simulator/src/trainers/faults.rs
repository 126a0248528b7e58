//! The faults that can be injected between any two events. Others are drawn in the step that they affect.

use crate::trainers::counts::Count;
use crate::trainers::env::Env;
use crate::trainers::masters::Masters;
use crate::trainers::peers::Peer;
use crate::trainers::scenario::MASTERS;

pub fn inject(env: &mut Env, masters: &mut Masters, peers: &mut Vec<Peer>) {
    let alive: Vec<_> = (0..peers.len()).filter(|&at| peers[at].works()).collect();
    if alive.is_empty() {
        return;
    }
    let (peer, master) = (env.rng.pick(&alive), env.rng.index(MASTERS));
    match env.rng.within(0..=11) {
        0 => masters.crash(env, master),
        1 => masters.freeze(env, master),
        2 | 3 => masters.fail_over(env),
        4 => peers[peer].crash(env),
        5 => peers[peer].freeze(env),
        6 => peers[peer].cut_off(env),
        7 if env.scenario.rules.has_bytes => {
            env.count(Count::Blips);
            env.blip = (env.now + env.outage(), env.some_records());
        }
        8 if env.scenario.rules.has_bytes => {
            env.count(Count::Outages);
            env.storage_down_until = env.now + env.outage();
        }
        9 if alive.len() < 6 => peers.push(Peer::join(env, peers.len())),
        _ => peers.push(Peer::operator(env, peers.len())),
    }
}
