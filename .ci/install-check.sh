#!/usr/bin/env bash
# Installs the last commit as a user would, without protoc, and runs it outside the checkout.
set -euo pipefail
cd "$(dirname "$0")/.."
checkout=$PWD
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# A folder on PATH that has protoc is replaced by links to its other programs.
path=
IFS=: read -ra folders <<<"$PATH"
for folder in "${folders[@]}"; do
    if [[ -e $folder/protoc ]]; then
        links=$(mktemp -d "$scratch/path.XXXXXX")
        ln -s "$folder"/* "$links"
        rm "$links/protoc"
        folder=$links
    fi
    path+=${path:+:}$folder
done
export PATH=$path
unset PROTOC "${!CROUPIER_@}"

# The debug profile and the checkout's build folder spare most of the compiling.
revision=$(git rev-parse HEAD)
cd "$scratch"
cargo install --locked --debug --git "file://$checkout" --rev "$revision" \
    --root installed --target-dir "$target"

seq 1000 | installed/bin/croupier convert - --output data/numbers --files 3
installed/bin/croupier run --data data --trainers 4 --passes 3 --shuffle | tee ledgers
[[ $(grep -c ': 1000 done, 0 dealt again, 0 failed, 0 skipped' ledgers) == 3 ]]

# The example trainer, under the installed command, must find the line in the example data.
cd "$checkout"
cargo build --locked --workspace --example trainer
"$scratch/installed/bin/croupier" run -- "$target/debug/examples/trainer" examples/data |
    grep -F 'pass 2: 10000 records, y = 3.0x + 2.0'
