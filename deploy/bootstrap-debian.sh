#!/usr/bin/env bash
# bootstrap-debian.sh RELEASE FOLDER PACKAGES: makes a minimal Debian in FOLDER, which must not exist.
# It needs root on Debian. PACKAGES are added to it, and are separated by commas.
set -euo pipefail
release=$1 folder=$(realpath -m "$2") packages=$3
cd "$(dirname "$0")/.."
source .ci/tools.sh
need debootstrap - debootstrap system
report_missing

# debootstrap splits its paths at spaces, which the checkout's path and TMPDIR may hold.
scratch=$(mktemp -d /var/tmp/croupier-debian.XXXXXX)
trap 'rm -rf --one-file-system "$scratch"' EXIT
if ! debootstrap --variant=minbase --include="$packages" "$release" "$scratch/root" &>"$scratch/log"; then
    echo "debootstrap could not make Debian $release. Its logs end with:" >&2
    tail --quiet --lines=20 "$scratch/log" "$scratch/root/debootstrap/debootstrap.log" >&2 2>/dev/null || true
    exit 1
fi
rm -rf "$scratch"/root/{var/cache/apt/archives/*.deb,var/lib/apt/lists/*_*,usr/share/{doc,locale}}

# A move to another file system can be cut short, so the folder gets its name last.
mkdir -p "$(dirname "$folder")"
rm -rf "$folder.unfinished"
mv "$scratch/root" "$folder.unfinished"
mv --no-target-directory "$folder.unfinished" "$folder"
