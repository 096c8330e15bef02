//! The kernels' source, with the constants that it shares with the host.

use crate::counts::{Normalization, UNUSED};
use crate::*;

/// The number of threads in every block.
pub const THREADS: usize = 256;
pub(super) const WARP: usize = 32;
/// The number of columns that a block reduces, which is one 32-byte memory sector.
pub(super) const STRIP: usize = 8;
/// The rows and columns of a block's tile in a product or a transpose.
pub(super) const TILE_SIZE: usize = 32;
/// The depth of a tile's operands in shared memory.
pub(super) const TILE_DEPTH: usize = 128;
pub(super) const ADAM_VALUES_PER_THREAD: usize = 4;
pub(super) const RESERVOIR_CELLS: usize = 4;
/// The widest reservoir whose states fit in a block's shared memory.
pub(super) const RESERVOIR_UNITS: usize = 1024;
pub(super) const LAYOUT_DIMENSIONS: usize = 128;
pub(super) const SOFT_CLUSTERS: usize = 128;

macro_rules! include_kernel_file {
    ($name:literal) => {
        concat!("#line 1 \"", $name, "\"\n", include_str!(concat!("kernels/", $name)))
    };
}

const HEADER: &str = concat!(include_kernel_file!("common.cu"), include_kernel_file!("tf32.cu"));

/// Each of these depends only on the header, so they can be compiled in parallel.
pub const KERNEL_FILES: [&str; 13] = [
    include_kernel_file!("linear.cu"),
    include_kernel_file!("reservoir.cu"),
    include_kernel_file!("layout.cu"),
    include_kernel_file!("top_k.cu"),
    include_kernel_file!("attention.cu"),
    include_kernel_file!("elementwise.cu"),
    include_kernel_file!("loss.cu"),
    include_kernel_file!("columns.cu"),
    include_kernel_file!("gram.cu"),
    include_kernel_file!("sparse.cu"),
    include_kernel_file!("counts.cu"),
    include_kernel_file!("rows.cu"),
    include_kernel_file!("neighbors.cu"),
];

/// A translation unit of CUDA C++: the constants, the header, and then `kernels`.
pub fn build_source(kernels: &str) -> String {
    let integers = [
        ("THREADS", THREADS),
        ("WARP", WARP),
        ("STRIP", STRIP),
        ("TILE_SIZE", TILE_SIZE),
        ("TILE_DEPTH", TILE_DEPTH),
        ("ADAM_VALUES_PER_THREAD", ADAM_VALUES_PER_THREAD),
        ("RESERVOIR_CELLS", RESERVOIR_CELLS),
        ("RESERVOIR_UNITS", RESERVOIR_UNITS),
        ("LAYOUT_DIMENSIONS", LAYOUT_DIMENSIONS),
        ("LAYOUT_GROUP_SIZE", LAYOUT_GROUP_SIZE),
        ("TOKENS", ATTENTION_TOKENS),
        ("HEADS", ATTENTION_HEADS),
        ("NO_NEIGHBOR", NO_NEIGHBOR as usize),
        ("NO_GROUP", NO_GROUP as usize),
        ("UNUSED", UNUSED as usize),
        ("SOFT_CLUSTERS", SOFT_CLUSTERS),
        ("MAX_CANDIDATE_COUNT", MAX_CANDIDATE_COUNT),
        ("LOG_NORMALIZE", Normalization::LogNormalize as usize),
        ("CLR", Normalization::Clr as usize),
        ("TF_IDF", Normalization::TfIdf as usize),
        ("IDENTITY", Normalization::Identity as usize),
        ("LOG_PROFILE", Normalization::LogProfile as usize),
    ];
    let floats = [
        ("ADAM_BETA1", ADAM_BETA1),
        ("ADAM_BETA2", ADAM_BETA2),
        ("ADAM_EPSILON", ADAM_EPSILON),
        ("NORM_EPSILON", NORM_EPSILON),
        ("ANCHOR_EPSILON", ANCHOR_EPSILON),
        ("MIN_MEMBERSHIP", MIN_MEMBERSHIP),
        ("MIN_LOG_MEMBERSHIP", MIN_LOG_MEMBERSHIP),
    ];
    let integers = integers.map(|(name, value)| format!("#define {name} {value}u\n"));
    let floats = floats.map(|(name, value)| format!("#define {name} {value:e}f\n"));
    integers.concat() + &floats.concat() + HEADER + kernels
}

pub fn list_kernel_names(source: &str) -> impl Iterator<Item = &str> {
    source.lines().filter_map(|line| Some(line.strip_prefix("KERNEL ")?.split_once('(')?.0))
}
