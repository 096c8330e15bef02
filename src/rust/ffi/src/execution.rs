//! Runs a job on its own thread pool, while R's main thread shows progress and checks for interrupts.

use std::time::Duration;

use compute::{Cpu, Error as CoreError, Progress, Result};
use extendr_api::prelude::*;
use ml::device::{DeviceChoice, DeviceUsage, open_verified_cuda};

use crate::allocator::is_allocation_granted;
use crate::job::run_job;
use crate::main_thread::{CompletionGuard, process_messages};
use crate::request::Serde;

const POLL_INTERVAL: Duration = Duration::from_millis(100);

requests! {
    /// The options that every job has.
    pub struct Execution {
        pub device: Serde<DeviceChoice>,
        seed: i64,
        thread_count: usize,
        /// An R function of the stage's name and its completed fraction. It shows progress, and returns
        /// `FALSE` after an interrupt or a time limit.
        poll: Robj,
        /// An R function of the name of the device that completed the job, and the GPU's error after a fallback.
        report_device: Robj,
    }

    struct DevicesRequest {
        execution: Execution,
    }

    struct AllocationRequest {
        byte_count: f64,
    }
}

/// Runs `$job` with `$context` on the device that suits the request and the `$workload`.
macro_rules! run_on_device {
    ($execution:expr, $workload:expr, |$context:ident| $job:expr) => {{
        let (device, workload) = ($execution.device.0, $workload);
        $execution
            .run_interruptible(|progress| {
                // The ablation runs on the CPU, and leaving the other backend out halves its build time.
                #[cfg(feature = "ablation")]
                let on_cuda =
                    |_: &compute::Cuda| Err(compute::Error::NoGpu("This build has no CUDA backend.".into()));
                #[cfg(not(feature = "ablation"))]
                let on_cuda = |cuda: &compute::Cuda| {
                    let $context = compute::Context::new(cuda, progress);
                    $job
                };
                let on_cpu = || {
                    let $context = compute::Context::new(&compute::Cpu, progress);
                    $job
                };
                device.run(workload, ml::device::open_verified_cuda, on_cuda, on_cpu)
            })
            .map(|(result, usage)| {
                $execution.report_device_usage(&usage);
                result
            })
    }};
}
pub(crate) use run_on_device;

impl Execution {
    pub fn seed(&self) -> u64 {
        self.seed as u64
    }

    /// The pool lives for one call: a lasting one would be dead in a forked R process.
    pub fn run_interruptible<T: Send>(&self, job: impl FnOnce(&Progress) -> Result<T> + Send) -> Result<T> {
        let progress = &Progress::default();
        let supervise = |pool: &rayon::ThreadPool| {
            let (running, mut result) = (CompletionGuard::new(), Err(CoreError::Interrupted));
            pool.in_place_scope(|scope| {
                scope.spawn(|_| {
                    let _running = running;
                    result = job(progress);
                });
                process_messages(POLL_INTERVAL, || self.poll_main_thread(progress));
            });
            progress.check().and(result)
        };
        let builder = rayon::ThreadPoolBuilder::new().num_threads(self.thread_count);
        builder
            .build_scoped(|thread| thread.run(), supervise)
            .map_err(|error| CoreError::Device(format!("Threads could not be started: {error}")))?
    }

    pub fn report_device_usage(&self, usage: &DeviceUsage) {
        let cause =
            if let DeviceUsage::CpuFallback(cause) = usage { vec![cause.as_str()] } else { Vec::new() };
        self.report_device
            .call(pairlist!(usage.get_device_name(), cause))
            .expect("the callback only stores values");
    }

    fn poll_main_thread(&self, progress: &Progress) {
        let (stage, fraction) = progress.state();
        let reply = self.poll.call(pairlist!(stage, f64::from(fraction)));
        if !reply.is_ok_and(|should_continue| should_continue.as_bool() == Some(true)) {
            progress.cancel();
        }
    }
}

/// The CPU's instruction set, the GPUs' names, and why the first GPU cannot be used, if it cannot.
#[extendr]
fn list_devices(request: Robj) -> List {
    run_job(request, |DevicesRequest { execution }| {
        let (cards, failure) = execution.run_interruptible(|_| {
            Ok((compute::cuda::list_devices().unwrap_or_default(), open_verified_cuda().err()))
        })?;
        let failure = failure.map(|error| error.to_string());
        Ok(list!(instructions = Cpu::get_instruction_set(), cards = cards, failure = Vec::from_iter(failure)))
    })
}

#[extendr]
fn can_allocate(request: Robj) -> List {
    run_job(request, |AllocationRequest { byte_count }| Ok(is_allocation_granted(byte_count as usize)))
}

extendr_module! {
    mod execution;
    fn list_devices;
    fn can_allocate;
}
