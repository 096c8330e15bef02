//! Kernel launches and their grid sizes. Callers assert the shapes, because a kernel cannot check them.

use super::Cuda;
use super::device::Argument;
use super::source::{THREADS, WARP};
use crate::{Error, Result};

pub const NULL_POINTER: Argument = Argument::Reads(0);

/// `launch!(backend, kernel[block_count](arguments), step_parameters)`. The optional `step_parameters` are
/// 32-bit words that change between training steps. The kernel receives them through a final pointer.
macro_rules! launch {
    ($backend:expr, $kernel:ident[$block_count:expr]($($argument:expr),*)) => {
        launch!($backend, $kernel[$block_count]($($argument),*), &[])
    };
    ($backend:expr, $kernel:ident[$block_count:expr]($($argument:expr),*), $step_parameters:expr) => {{
        let block_count = u32::try_from($block_count).expect("the block count fits in 32 bits");
        // One statement keeps temporary buffers alive until the launch. The closure unlocks the queue before they
        // are freed.
        let launch = |arguments| $backend.queue.lock().launch(stringify!($kernel), block_count, arguments, $step_parameters);
        launch(vec![$(super::device::Argument::from($argument)),*]);
    }};
}
pub(super) use launch;

pub fn blocks_for_threads(thread_count: usize) -> usize {
    thread_count.div_ceil(THREADS)
}

pub fn blocks_for_warps(warp_count: usize) -> usize {
    warp_count.div_ceil(THREADS / WARP)
}

/// Fails if a kernel's limit on `quantity`, a plural noun, is exceeded.
pub fn check_limit(actual: usize, limit: usize, quantity: &str) -> Result<()> {
    if actual > limit {
        return Err(Error::Device(format!("The GPU supports at most {limit} {quantity}, not {actual}.")));
    }
    Ok(())
}

impl Cuda {
    /// Runs `task`, and stores its error for the next call that returns a `Result`.
    pub(super) fn defer_error(&self, task: impl FnOnce() -> Result<()>) {
        if let Err(error) = task() {
            self.queue.lock().fail(error);
        }
    }
}
