#!/usr/bin/env bash
# Runs all tests, after fetching the programs that they need into .tools/.
#
#   ./test.sh etcd               only the Rust tests with etcd in their names: arguments go to cargo
#   ./test.sh python -k resume   only the Python tests: further arguments go to pytest
#
# For a shell whose `python` has PyTorch and this checkout's package:
#
#   source .ci/python.sh && build_binding && need_python
set -euo pipefail
cd "$(dirname "$0")"
source .ci/python.sh

python_tests() {
    build_binding && need_python && python -m pytest "$@"
}

#    command  conda-forge  Debian
need etcd     etcd         etcd-server
need curl     curl         curl            system
need weed     seaweedfs    -
need ip       -            iproute2        system
need unshare  util-linux   util-linux
if [[ ${1:-} == python ]]; then
    python_tests "${@:2}"
    exit
fi

need etcdctl  etcd         etcd-client
need openssl  openssl      openssl
need grpcurl  grpcurl      -
need promtool prometheus   prometheus
need chromedriver -        chromium-driver system

# The tests that need a missing program fail. The others are still worth running.
report_missing || true
status=0
cargo test --locked --workspace --no-fail-fast "$@" || status=$?
if (($# == 0)); then
    python_tests || status=$?
    # One at a time, because they install packages and build images. They say if they are skipped.
    cargo test --locked --workspace --test main compose:: -- --ignored --nocapture --test-threads=1 ||
        status=$?
fi
report_missing
exit "$status"
