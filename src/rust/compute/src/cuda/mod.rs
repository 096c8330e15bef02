//! The backend for an NVIDIA GPU: cuBLAS for large products, and the kernels in `kernels/` for the rest.
//!
//! The driver, cuBLAS and NVRTC are loaded at run time, so building needs none of them.

mod compile;
mod context;
mod counts;
pub mod device;
mod gpu;
mod gram;
mod graph;
mod launch;
mod layout;
mod libraries;
mod linear;
mod matrix;
mod memory;
mod neighbors;
mod neural;
mod queue;
mod reservoir;
mod rows;
mod schedule;
mod search;
mod source;
mod sparse;
mod staging;

use std::fmt::{Debug, Display};
use std::sync::Arc;

pub use compile::compile_kernels;
use context::CudaContext;
pub use context::list_devices;
use device::Device;
use memory::SharedQueue;
pub use queue::{MAX_STEP_PARAMETERS, STEPS_PER_GRAPH};
pub use source::{KERNEL_FILES, THREADS, build_source, list_kernel_names};

use crate::{Error, Result};

/// One job's use of a device. Its memory is released when it and its matrices are dropped.
pub struct Cuda {
    queue: SharedQueue,
}

/// Cumulative counts for one job. Transfers exclude the step parameters.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Statistics {
    pub upload_count: usize,
    pub uploaded_byte_count: usize,
    /// Each download also synchronizes the host with the device.
    pub download_count: usize,
    pub downloaded_byte_count: usize,
    /// Kernel launches and cuBLAS calls, including those in graphs.
    pub command_count: usize,
    pub graph_launch_count: usize,
    /// Allocations that did not fit in device memory.
    pub mapped_host_byte_count: usize,
}

impl Cuda {
    /// Opens the first visible GPU. `ml::device::open_verified_cuda` also compares it with the CPU.
    pub fn open_unchecked() -> Result<Self> {
        Self::from_device(Arc::new(gpu::Gpu::new(CudaContext::get_or_create()?)?))
    }

    pub fn from_device(device: Arc<dyn Device>) -> Result<Self> {
        Ok(Self { queue: SharedQueue::new(device)? })
    }

    pub fn get_statistics(&self) -> Statistics {
        self.queue.lock().statistics
    }

    /// Captures each later graph on one stream. The benchmark compares that with the scheduler.
    pub fn disable_scheduler(&self) {
        self.queue.lock().is_scheduled = false;
    }

    /// Sends allocations beyond `byte_count` bytes to mapped host memory, as if the GPU were full.
    pub fn limit_device_memory(&self, byte_count: usize) {
        self.queue.lock().device_memory_limit = byte_count;
    }
}

/// Converts a driver status to an error that names the `operation`.
trait ErrorContext<T> {
    fn context(self, operation: impl Display) -> Result<T>;
}

impl<T, E: Debug> ErrorContext<T> for std::result::Result<T, E> {
    fn context(self, operation: impl Display) -> Result<T> {
        self.map_err(|status| Error::Device(format!("CUDA failed while {operation}: {status:?}.")))
    }
}
