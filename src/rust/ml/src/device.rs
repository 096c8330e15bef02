//! Device selection, the GPU's start-up check, and the fallback to the CPU.

use std::sync::OnceLock;

use compute::{Cuda, Error, Result};
use serde::Deserialize;

use crate::parity;

#[derive(Deserialize, Clone, Copy, PartialEq, Debug)]
#[serde(rename_all = "snake_case")]
pub enum DeviceChoice {
    Auto,
    Cpu,
    Cuda,
}

/// The properties of a job that select its device.
#[derive(Clone, Copy, Debug)]
pub enum Workload {
    /// Training a decoder on features, or a regression with hidden units.
    WideTraining {
        cell_count: usize,
    },
    Training {
        cell_count: usize,
    },
    /// Applying a model, which is mostly reading the cells.
    Applying {
        cell_count: usize,
    },
}

impl Workload {
    /// Whether the GPU's gain outweighs its start-up time. The thresholds are estimates from the timings in
    /// the benchmarks' README, not measured crossover points.
    fn benefits_from_gpu(self) -> bool {
        match self {
            Self::WideTraining { cell_count } => cell_count >= 20_000,
            Self::Training { cell_count } => cell_count >= 100_000,
            Self::Applying { cell_count } => cell_count >= 500_000,
        }
    }
}

/// The first visible GPU, after it has passed the parity check once in this process.
pub fn open_verified_cuda() -> Result<Cuda> {
    static PARITY: OnceLock<Result<()>> = OnceLock::new();
    let cuda = Cuda::open_unchecked()?;
    let parity = match PARITY.get() {
        Some(parity) => parity,
        None => {
            // An error here, such as an out-of-memory error, may be transient, and so is not cached.
            let differences = parity::compare_with_cpu(&cuda, &parity::QUICK_SHAPES)?;
            PARITY.get_or_init(|| parity::check_tolerance(&differences))
        }
    };
    parity.clone().map(|()| cuda)
}

/// The device that completed a job.
#[derive(Clone, PartialEq, Debug)]
pub enum DeviceUsage {
    Cpu,
    Cuda,
    /// `DeviceChoice::Auto` selected a GPU, which failed with this message.
    CpuFallback(String),
}

impl DeviceUsage {
    pub fn get_device_name(&self) -> &'static str {
        if *self == Self::Cuda { "cuda" } else { "cpu" }
    }
}

impl DeviceChoice {
    /// `Auto` does not open the GPU for a small `workload`, and restarts the job on the CPU if the GPU fails.
    pub fn run<T>(
        self,
        workload: Workload,
        open: impl FnOnce() -> Result<Cuda>,
        on_gpu: impl FnOnce(&Cuda) -> Result<T>,
        on_cpu: impl FnOnce() -> Result<T>,
    ) -> Result<(T, DeviceUsage)> {
        if self == Self::Cpu || (self == Self::Auto && !workload.benefits_from_gpu()) {
            return Ok((on_cpu()?, DeviceUsage::Cpu));
        }
        match open().and_then(|cuda| on_gpu(&cuda)) {
            Err(Error::NoGpu(_)) if self == Self::Auto => Ok((on_cpu()?, DeviceUsage::Cpu)),
            Err(Error::Device(cause)) if self == Self::Auto => {
                Ok((on_cpu()?, DeviceUsage::CpuFallback(cause)))
            }
            Err(Error::Device(cause) | Error::NoGpu(cause)) => Err(Error::Device(format!(
                "The job failed with `device = \"cuda\"`. {cause} Use `device = \"cpu\"` to run without a GPU."
            ))),
            result => Ok((result?, DeviceUsage::Cuda)),
        }
    }
}
