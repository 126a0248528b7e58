#!/usr/bin/env bash
# Makes examples/data: 10,000 records "x,y", near the line y = 3x + 2 and sorted by x.
set -euo pipefail
cd "$(dirname "$0")/.."

LC_ALL=C awk 'BEGIN {
    for (i = 0; i < 10000; i++) {
        x = i / 5000 - 1
        noise = (i * 7919 % 201 - 100) / 1000
        printf "%.4f,%.4f\n", x, 3 * x + 2 + noise
    }
}' | cargo run --quiet -- convert - --output examples/data/points --files 4 --overwrite
