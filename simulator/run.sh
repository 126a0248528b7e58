#!/usr/bin/env bash
# Runs the simulator in an optimised build that keeps debug assertions and overflow checks.
#
#   simulator/run.sh 0..100000   these seeds, and a count of the faults in them
#   simulator/run.sh 7           one seed, with its trace
#   simulator/run.sh 0..100 map  only those of `map`, or with `loaders` those of `job=`
set -euo pipefail
cd "$(dirname "$0")/.."

# Only where the time goes, so that the other libraries are shared with the debug build.
optimised=()
for package in croupier-{client,loader,map,master,plan,proto,simulator} crc32fast serde_json sha2; do
    optimised+=(--config "profile.dev.package.$package.opt-level=2")
done
SIM_SEEDS=${1:?give the seeds, as 7 or 0..100000} exec cargo test "${optimised[@]}" \
    --locked --workspace --test simulator -- "every_seed${2:+_of_$2}" --nocapture
