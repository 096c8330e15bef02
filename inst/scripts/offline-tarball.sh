#!/usr/bin/env bash
# Writes to the working directory a source package that holds its Rust crates, and so installs with no network.
# Arguments go to R CMD build: --no-build-vignettes needs none of the suggested packages.
set -euo pipefail

ROOT=$(cd "$(dirname "$0")/../.." && pwd)
WORK=$(mktemp -d)
trap 'rm -rf "$WORK"' EXIT
export PATH="$PATH:$HOME/.cargo/bin"

mkdir "$WORK/neuromdavis"
# Without the large fixtures, the Rust tests and the crates' unused files, the tarball is within Bioconductor's 5 MB.
tar -C "$ROOT" --exclude=.git --exclude=target --exclude='*-large.rds' --exclude='*tests.rs' \
    --exclude=./src/rust/core/tests -cf - . | tar -C "$WORK/neuromdavis" -xf -
cargo vendor --quiet --locked --respect-source-config --versioned-dirs --manifest-path "$ROOT/src/rust/Cargo.toml" \
    "$WORK/vendor" > /dev/null
python3 "$ROOT/inst/scripts/crates.py" prune "$WORK/vendor"
# As an archive, the crates keep the hidden files that R CMD build drops and that cargo's checksums cover.
XZ_OPT=--lzma2=preset=9e,lc=4,pb=0 \
    tar -C "$WORK" --sort=name -cJf "$WORK/neuromdavis/src/rust/vendor.tar.xz" vendor
R CMD build "$@" "$WORK/neuromdavis"
