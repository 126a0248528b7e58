#!/usr/bin/env bash
# Makes stand-ins for the Dockerfile's two base images, on a machine with no image registry.
# It needs root on Debian, and prints the settings that select them:
#
#   export $(deploy/stand-in-images.sh) && docker compose up
#
# The builder holds this machine's Rust toolchain and crates, with the dependencies compiled for
# the dev profile. It is made again when the toolchain or Cargo.lock changes.
set -Eeuo pipefail
cd "$(dirname "$0")/.."
source .ci/tools.sh
exec 3>&1 >&2
trap 'echo "$0 failed at line $LINENO: $BASH_COMMAND" >&2' ERR

if ((EUID != 0)) || ! grep -qs '^ID=debian$' /etc/os-release; then
    echo "Stand-in images need root on Debian. The registry's images will be used."
    exit
fi

# shellcheck source=/dev/null
release=$(source /etc/os-release && echo "$VERSION_CODENAME")
work=$tools/stand-in
base=croupier-stand-in-base:$release
builder=croupier-stand-in-rust:$({ rustc -V && cat Cargo.lock deploy/*.sh; } | sha256sum | cut -c-12)

exists() {
    docker image inspect "$1" >/dev/null 2>&1
}

# bootstrap NAME PACKAGES: a minimal Debian in $work/NAME.
bootstrap() {
    [[ -d $work/$1 ]] || deploy/bootstrap-debian.sh "$release" "$work/$1" "$2"
}

# Lists the compiled dependencies, under $work. Our own crates are left for the Dockerfile.
compile_dependencies() {
    # A copy of what the tests have built saves most of the work.
    if [[ ! -d $work/target && -d target/debug ]]; then
        mkdir -p "$work/target/debug"
        tar -c --format=posix -C target/debug --exclude='*croupier*' --exclude='main-*' deps build .fingerprint |
            tar -x -C "$work/target/debug"
    fi
    CARGO_INCREMENTAL=0 cargo build --locked --target-dir "$work/target" --message-format json |
        grep '"package_id":"registry' | grep -oE -- '-[0-9a-f]{16}' | sort -u >"$work/hashes"
    (cd "$work" && find target/debug/{deps,build,.fingerprint} -maxdepth 1 | grep -Ff hashes)
}

if ! exists "$base"; then
    bootstrap base bash
    tar -C "$work/base" -c . | docker import - "$base"
fi

if ! exists "$builder"; then
    bootstrap rust gcc,libc6-dev,ca-certificates
    sysroot=$(rustc --print sysroot)
    # The same path as here, or cargo would compile the dependencies again.
    cargo_home=${CARGO_HOME:-$HOME/.cargo}
    cargo fetch --locked
    compile_dependencies >"$work/compiled"
    docker image ls --format '{{.Repository}}:{{.Tag}}' "${builder%:*}" |
        xargs --no-run-if-empty docker image rm || true
    tar -c --format=posix -C "$work/rust" . -C / "${sysroot#/}"/{bin,lib} "${cargo_home#/}"/registry/{index,cache} \
        -C "$work" --files-from "$work/compiled" |
        docker import --change "ENV PATH=\"$sysroot/bin:/usr/bin:/bin\"" \
            --change "ENV CARGO_HOME=\"$cargo_home\" CARGO_NET_OFFLINE=true" - "$builder"
fi

printf '%s\n' "BASE_IMAGE=$base" "RUST_IMAGE=$builder" CARGO_PROFILE=dev >&3
