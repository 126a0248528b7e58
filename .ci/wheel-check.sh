#!/usr/bin/env bash
# Installs a wheel into a new environment, and runs the command and a Client with no Rust on PATH.
#
#   .ci/wheel-check.sh dist/croupier-*.whl
set -euo pipefail
if (($# != 1)) || [[ $1 != *-abi3-*.whl ]]; then
    echo "give one abi3 wheel, not: $*" >&2
    exit 2
fi
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cp "$1" "$scratch"
cd "$scratch"
python3 -m venv env

# PATH holds only the new environment, and no variable of the caller's gets through.
alone() {
    env -i HOME="$scratch" PATH="$scratch/env/bin" "$@"
}

alone pip install --no-index --disable-pip-version-check ./*.whl
alone croupier --version
seq 1000 | alone croupier convert - --output data/numbers --files 3
alone croupier run --data data --trainers 2 --passes 2 --shuffle | tee ledgers
[[ $(grep -c ': 1000 done, 0 dealt again, 0 failed, 0 skipped' ledgers) == 2 ]] || exit

alone croupier run --data data --trainers 1 -- python -c '
import croupier
with croupier.Client() as client:
    print("the Client summed", sum(map(int, client.records(0))))
' | grep -F 'the Client summed 500500'
