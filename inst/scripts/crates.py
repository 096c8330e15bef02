"""Lists or prunes the Rust crates that the package is built from.

Usage: crates.py authors            prints inst/AUTHORS
       crates.py prune DIRECTORY    shrinks the output of `cargo vendor`
"""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

MANIFEST = Path(__file__).resolve().parents[2] / "src/rust/Cargo.toml"
TARGETS = [
    "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu", "x86_64-apple-darwin", "aarch64-apple-darwin",
    "x86_64-pc-windows-gnu", "aarch64-pc-windows-gnullvm",
]
# By crate, the files that no build for TARGETS reads.
UNUSED_PATHS = {
    "*": ["tests", "test_data", "Cargo.lock", "Cargo.toml.orig", "CHANGELOG.md", "RELEASES.md", ".github",
          "benches", "examples"],
    "cudarc": ["src/cu*", "src/nccl", "src/nvtx", "src/runtime"],
    "libc": [
        "src/fuchsia", "src/vxworks", "src/qurt", "src/psp.rs", "src/wasi", "src/solid", "src/teeos",
        *(f"src/new/{name}" for name in ("freebsd", "helenos", "netbsd", "openbsd", "qurt")),
        *(f"src/unix/{name}" for name in ("aix", "cygwin", "haiku", "hurd", "newlib", "nto", "redox", "solarish")),
        *(f"src/unix/linux_like/{name}" for name in ("android", "emscripten", "l4re", "linux/uclibc")),
        "src/unix/bsd/*like",
    ],
    "smartcore": ["src/dataset"],
}
AUTHORS_HEADER = """The neuromdavis authors wrote the package. It is built from the Rust crates below, each the copyright of its authors.
The offline tarball holds their sources and license texts. `inst/scripts/crates.py authors` generates this file."""


def run_cargo(*arguments):
    return subprocess.check_output(["cargo", *arguments, "--locked", "--manifest-path", MANIFEST], encoding="utf-8")


def list_crates():
    """Returns the metadata of the third-party crates that a build for one of TARGETS compiles, and of the others."""
    tree = run_cargo("tree", "--package=neuromdavis", "--edges=normal,build", "--prefix=none",
                     *(f"--target={target}" for target in TARGETS))
    compiled = set(re.findall(r"^(\S+) v(\S+)", tree, re.MULTILINE))
    used, unused = [], []
    for crate in json.loads(run_cargo("metadata", "--format-version=1"))["packages"]:
        if crate["source"]:
            (used if (crate["name"], crate["version"]) in compiled else unused).append(crate)
    return used, unused


def print_authors():
    print(AUTHORS_HEADER)
    for crate in list_crates()[0]:
        authors = [re.sub(r"\s*<.*", "", author) for author in crate["authors"]]
        print(f"\n{crate['name']} {crate['version']} ({crate['license']})")
        print("    " + (", ".join(filter(None, authors)) or f"The contributors to {crate['repository']}"))


def prune_vendor_directory(vendor_directory):
    """Drops UNUSED_PATHS, and reduces each unused crate to its manifest, which cargo needs for Cargo.lock."""
    unused_names = {f"{crate['name']}-{crate['version']}" for crate in list_crates()[1]}
    for directory in Path(vendor_directory).iterdir():
        manifest = (directory / "Cargo.toml").read_bytes()
        checksums = json.loads((directory / ".cargo-checksum.json").read_text())
        if directory.name in unused_names:
            shutil.rmtree(directory)
            (directory / "src").mkdir(parents=True)
            (directory / "src/lib.rs").touch()
            (directory / "Cargo.toml").write_bytes(manifest)
        for pattern in UNUSED_PATHS["*"] + UNUSED_PATHS.get(directory.name.rpartition("-")[0], []):
            for path in list(directory.glob(pattern)):
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        # Some crates include their README as documentation.
        if not any(b"README" in path.read_bytes() for path in directory.rglob("*.rs")):
            (directory / "README.md").unlink(missing_ok=True)
        # The checksum of the package still ties the crate to Cargo.lock.
        (directory / ".cargo-checksum.json").write_text(json.dumps(checksums | {"files": {}}))


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["authors"]:
            print_authors()
        case ["prune", vendor_directory]:
            prune_vendor_directory(vendor_directory)
        case _:
            sys.exit(__doc__)
