#!/usr/bin/env bash
# Sourced by the other scripts: installs R, Rust and the package's dependencies on Debian or Ubuntu.
set -euo pipefail

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
CACHE=${NEUROMDAVIS_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/neuromdavis}
export PATH="$PATH:$HOME/.cargo/bin:$CACHE/bin"
# All builds share one target directory. Switching to another R recompiles only extendr and the ffi crate.
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$CACHE/target}
mkdir -p "$CACHE/bin"

REQUIRED_PACKAGES=(r-base-dev r-cran-cli r-cran-ggplot2 r-cran-matrix r-cran-parallelly r-cran-seurat r-cran-withr)
# shellcheck disable=SC2034
SUGGESTED_PACKAGES=(pandoc qpdf r-bioc-biocparallel r-bioc-biocsingular r-bioc-hdf5array
    r-bioc-multiassayexperiment r-bioc-scater r-bioc-singlecellexperiment r-cran-batchtools r-cran-callr r-cran-hdf5r
    r-cran-igraph r-cran-knitr r-cran-patchwork r-cran-reticulate r-cran-rmarkdown r-cran-testthat)

run_as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

install_debian_packages() {
    dpkg -s "$@" > /dev/null 2>&1 && return
    run_as_root apt-get update -qq
    run_as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" > /dev/null
}

# Usage: create_conda_environment PREFIX PACKAGE... An environment with the same packages is kept.
create_conda_environment() {
    command -v micromamba > /dev/null ||
        curl -sSfL "https://micro.mamba.pm/api/micromamba/linux-64/latest" | tar -xj -C "$CACHE" bin/micromamba
    local prefix=$1
    shift
    [ "$(cat "$prefix/.packages" 2> /dev/null)" = "$*" ] && return
    rm -rf "$prefix"
    micromamba create -y -q -p "$prefix" -c conda-forge "$@"
    echo "$*" > "$prefix/.packages"
}

# Debian's Rust is too old. The toolchain that rustup adds here does not become the user's default.
install_rust() {
    command -v rustup > /dev/null || curl --proto '=https' -sSf https://sh.rustup.rs | sh -s -- -y --no-modify-path
    RUSTUP_TOOLCHAIN=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' "$ROOT/src/rust/Cargo.toml")
    export RUSTUP_TOOLCHAIN PATH="$HOME/.cargo/bin:$PATH"
    rustup toolchain install "$RUSTUP_TOOLCHAIN"
}

install_debian_packages ca-certificates curl bzip2 xz-utils "${REQUIRED_PACKAGES[@]}"
sh "$ROOT/tools/check-rust.sh" > /dev/null 2>&1 || install_rust
