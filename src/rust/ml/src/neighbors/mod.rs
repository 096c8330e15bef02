//! Nearest-neighbor search.

mod ivf;

pub use ivf::{IvfIndex, IvfOptions};
