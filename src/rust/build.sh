#!/bin/sh
# Builds libneuromdavis.a, and copies it to the working directory.
# Usage: build.sh [TARGET_TRIPLE]
# CARGO_TARGET_DIR, CARGO_BUILD_JOBS and CARGO_BUILD_TARGET apply as usual. NEUROMDAVIS_FEATURES names cargo features.
set -e
rust_directory=$(dirname "$0")
target=$1
export PATH="$PATH:$HOME/.cargo/bin"
export CARGO_TARGET_DIR="${CARGO_TARGET_DIR:-$rust_directory/target}"
# CRAN's limit.
export CARGO_BUILD_JOBS="${CARGO_BUILD_JOBS:-2}"

scratch_directory=$rust_directory/scratch
mkdir -p "$scratch_directory"
trap 'rm -rf "$scratch_directory"' EXIT

set --
# inst/scripts/offline-tarball.sh adds vendor.tar.xz. An offline build writes nothing to the home directory.
if [ -f "$rust_directory/vendor.tar.xz" ]; then
    tar -xJf "$rust_directory/vendor.tar.xz" -C "$scratch_directory"
    export CARGO_HOME="$scratch_directory/home"
    set -- --offline --config 'source.crates-io.replace-with="vendored"' \
        --config "source.vendored.directory=\"$scratch_directory/vendor\""
fi

# A MinGW host links build scripts with -lgcc_eh, whose symbols Rtools keeps in libgcc. An empty archive satisfies it.
if [ "$target" = x86_64-pc-windows-gnu ]; then
    : > "$scratch_directory/libgcc_eh.a"
    LIBRARY_PATH="$LIBRARY_PATH;$(cygpath -am "$scratch_directory")"
    export LIBRARY_PATH
fi

# The output path depends on the target, which the environment or a cargo configuration may set, so cargo reports it.
cargo build --package neuromdavis --release --locked --manifest-path "$rust_directory/Cargo.toml" \
    --message-format json-render-diagnostics ${target:+--target "$target"} \
    ${NEUROMDAVIS_FEATURES:+--features "$NEUROMDAVIS_FEATURES"} "$@" > "$scratch_directory/artifacts.json"
library=$(sed -n 's|\\\\|/|g; s|.*"filenames":\["\([^"]*libneuromdavis\.a\)".*|\1|p' "$scratch_directory/artifacts.json")
cp "$library" .
