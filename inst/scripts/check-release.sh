#!/usr/bin/env bash
# The checks before a release that are too slow for test.sh.
# Usage: check-release.sh [PART]...   The parts are install, submission, bioconductor and arm (default: all).
source "$(dirname "$0")/setup.sh"

WORK=$(mktemp -d)
trap 'rm -rf "$WORK"' EXIT

# Runs the package that is installed in the library $1.
run_smoke_test() {
    R_LIBS=$1 Rscript -e 'library(neuromdavis, lib.loc = .libPaths()[1])' \
        -e 'fit <- RunNeuroMDAVIS(SimulateMultimodal(300, as = "list"), verbose = FALSE)' \
        -e 'stopifnot(nrow(fit$embedding) == 300, all(is.finite(fit$embedding)))'
    stat -c '%s bytes: %n' "$1/neuromdavis/libs/neuromdavis.so"
}

# Installs from a tarball, from a git URL and, with CARGO_BUILD_TARGET set, from the offline tarball.
check_install() (
    install_debian_packages git python3 r-cran-remotes
    mkdir -p "$WORK"/{tarball,git,offline}
    cd "$WORK/tarball"
    R CMD build --no-build-vignettes "$ROOT"
    R CMD INSTALL -l . neuromdavis_*.tar.gz
    run_smoke_test "$PWD"

    # Without R_BIOC_VERSION, remotes asks bioconductor.org for it.
    R_LIBS="$WORK/git" R_BIOC_VERSION=3.16 Rscript \
        -e 'remotes::install_git(commandArgs(TRUE), git = "external", dependencies = FALSE)' "file://$ROOT"
    run_smoke_test "$WORK/git"

    cd "$WORK/offline"
    bash "$ROOT/inst/scripts/offline-tarball.sh" --no-build-vignettes
    stat -c '%s bytes: %n' neuromdavis_*.tar.gz
    CARGO_BUILD_TARGET=$(rustc --print host-tuple) R CMD INSTALL -l . neuromdavis_*.tar.gz
    run_smoke_test "$PWD"
)

# Prints CRAN's and Bioconductor's findings on the offline tarball. Some need a network or a submission: read them.
check_submission() (
    install_debian_packages devscripts python3 r-bioc-bioccheck "${SUGGESTED_PACKAGES[@]}"
    cd "$WORK"
    bash "$ROOT/inst/scripts/offline-tarball.sh"
    _R_CHECK_CRAN_INCOMING_REMOTE_=false R CMD check --as-cran --no-manual neuromdavis_*.tar.gz
    Rscript -e 'BiocCheck::BiocCheck(Sys.glob("neuromdavis_*.tar.gz"), `no-check-deprecated` = TRUE,
        `no-check-CRAN` = TRUE, `no-check-bioc-help` = TRUE, `no-check-bioc-views` = TRUE)'
)

# R CMD check in a root file system of DEBIAN_SUITE. Debian 13 has R 4.5, Bioconductor 3.20 and Seurat 5.
check_bioconductor() (
    local suite=${DEBIAN_SUITE:-trixie}
    local root_directory=$CACHE/debian-$suite
    install_debian_packages bubblewrap mmdebstrap "${SUGGESTED_PACKAGES[@]}"
    if [ ! -f "$root_directory/.complete" ]; then
        run_as_root rm -rf "$root_directory"
        run_as_root mmdebstrap --variant=apt --include="${REQUIRED_PACKAGES[*]} ${SUGGESTED_PACKAGES[*]}" "$suite" \
            "$root_directory"
        run_as_root mkdir -p "$root_directory$HOME"
        run_as_root touch "$root_directory/.complete"
    fi
    mkdir "$WORK/bioconductor"
    cd "$WORK/bioconductor"
    R CMD build --no-build-vignettes "$ROOT"
    # Both Rs have the same include path, so cargo would not notice that extendr was built for the other.
    cargo fetch --locked --manifest-path "$ROOT/src/rust/Cargo.toml"
    mkdir -p "$CARGO_TARGET_DIR"
    cp -a "$CARGO_TARGET_DIR" target
    export CARGO_TARGET_DIR=/tmp/work/target CARGO_NET_OFFLINE=true
    cargo clean --release --package extendr-ffi --target-dir target --manifest-path "$ROOT/src/rust/Cargo.toml"
    local data_mount=()
    [ -z "${NEUROMDAVIS_DATA:-}" ] || data_mount=(--ro-bind "$NEUROMDAVIS_DATA" /tmp/data --setenv NEUROMDAVIS_DATA /tmp/data)
    bwrap --ro-bind "$root_directory" / --dev /dev --proc /proc --tmpfs /tmp --bind "$HOME" "$HOME" \
        --bind "$PWD" /tmp/work --chdir /tmp/work --setenv LANG C.UTF-8 "${data_mount[@]}" \
        env --default-signal=INT R CMD check --no-manual --ignore-vignettes neuromdavis_*.tar.gz ||
        { tail -n 80 neuromdavis.Rcheck/tests/testthat.Rout*; exit 1; }
)

# The Rust tests on aarch64 (the NEON code path), under qemu-user. ARM_TEST_ARGUMENTS selects them.
check_arm() (
    install_debian_packages gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
    rustup target add aarch64-unknown-linux-gnu
    export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
    export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER="qemu-aarch64 -cpu neoverse-n1 -L /usr/aarch64-linux-gnu"
    cd "$ROOT/src/rust"
    rustc --version
    read -ra arguments <<< "${ARM_TEST_ARGUMENTS:--p neuromdavis-compute -p neuromdavis-ml -p neuromdavis-core}"
    cargo test --locked --release --target aarch64-unknown-linux-gnu --lib "${arguments[@]}"
)

[ $# -gt 0 ] || set -- install submission bioconductor arm
for part in "$@"; do
    start=$SECONDS
    "check_$part"
    echo "Part $part finished in $((SECONDS - start)) s."
done
