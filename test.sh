#!/usr/bin/env bash
# Runs all tests, after fetching the programs that they need into .tools/.
# Arguments go to `cargo test`: `./test.sh etcd` runs the tests with etcd in their names.
set -euo pipefail
cd "$(dirname "$0")"
source .ci/tools.sh

#    command  conda-forge  Debian
need etcd     etcd         etcd-server
need etcdctl  etcd         etcd-client
need openssl  openssl      openssl
need grpcurl  grpcurl      -
need curl     curl         curl            system
need promtool prometheus   prometheus
need weed     seaweedfs    -
need chromedriver -        chromium-driver system

# The tests that need a missing program fail. The others are still worth running.
report_missing || true
status=0
cargo test --locked --workspace --no-fail-fast "$@" || status=$?
report_missing
exit "$status"
