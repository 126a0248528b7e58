#!/usr/bin/env bash
# Times failover between two masters. ROUNDS sets the rounds of each case; arguments go to cargo.
set -euo pipefail
cd "$(dirname "$0")/.."
source .ci/tools.sh

need etcd etcd etcd-server
need etcdctl etcd etcd-client
report_missing
cargo bench --locked --workspace --bench failover "$@"
