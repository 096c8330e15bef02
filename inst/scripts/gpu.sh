#!/usr/bin/env bash
# Tests and times the CUDA backend on a machine with an NVIDIA GPU.
# Name some of self_test, benchmark, pytorch, sanitizer and package to run only those. Only the last one needs R,
# with the package installed. It takes about 40 GB of host memory, and scores real data if NEUROMDAVIS_DATA names
# the directory that inst/benchmarks/README.md describes.
#
# It needs cuBLAS and NVRTC (from a CUDA toolkit, or the copies that pip installs with PyTorch),
# compute-sanitizer for that part, and cargo. For a machine without cargo, build elsewhere with
#   cargo build --release -p neuromdavis-core --example gpu
# and name the binary in NEUROMDAVIS_GPU_BINARY.
set -uo pipefail

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
TOOLKIT=${CUDA_HOME:-/usr/local/cuda}
export PATH="$PATH:$HOME/.cargo/bin:$TOOLKIT/bin"
GPU=${NEUROMDAVIS_GPU_BINARY:-}

if [ -z "$GPU" ]; then
    export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$ROOT/src/rust/target}
    cargo build --locked --release --manifest-path "$ROOT/src/rust/Cargo.toml" -p neuromdavis-core --example gpu || exit
    GPU=$CARGO_TARGET_DIR/release/examples/gpu
fi

# PyTorch finds its own libraries, so only our binary gets this path.
PIP_LIBRARIES=$(python3 -c 'import glob, sys
print(":".join(directory for root in sys.path for directory in glob.glob(root + "/nvidia/*/lib")))' 2> /dev/null)
with_cuda() { LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$TOOLKIT/lib64${PIP_LIBRARIES:+:$PIP_LIBRARIES}" "$@"; }

run_self_test() { with_cuda "$GPU" self-test; }
run_benchmark() { with_cuda "$GPU" benchmark cuda && "$GPU" benchmark cpu 1 counts; }
run_pytorch() { python3 "$ROOT/inst/benchmarks/pytorch.py" cuda; }
run_package() { with_cuda Rscript "$ROOT/inst/benchmarks/speed.R" gpu; }

run_sanitizer() {
    for tool in memcheck initcheck racecheck synccheck; do
        with_cuda compute-sanitizer --tool "$tool" --error-exitcode 1 "$GPU" self-test small | grep -v '^ok' || return
    done
}

[ $# -gt 0 ] || set -- self_test benchmark pytorch sanitizer package
failed=()
for part in "$@"; do
    echo "== $part"
    "run_$part" || failed+=("$part")
done
[ ${#failed[@]} = 0 ] || { echo "Failed: ${failed[*]}"; exit 1; }
echo "All parts passed."
