//! Tests and times the CUDA backend on a GPU, without R. `inst/scripts/gpu.sh` runs all of it.

mod benchmark;
mod counts;
mod models;
mod pipeline;

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::time::Instant;

use benchmark::{JOB_NAMES, run_benchmarks};
use compute::{Cuda, Error, Result};
use counts::Counts;
use ml::parity::{Shape, THOROUGH_SHAPES, compare_with_cpu, run_operations};
use models::{Data, Model};
use pipeline::{add_experiment_design, build_counts_job, compare_pipeline};

const USAGE: &str = "Usage: gpu self-test [small]
       gpu benchmark cuda|cpu [DIVISOR OF THE CELL COUNT [counts|paper|ridge|elm|dnn ...]]";
/// Too slow to emulate, and large enough for the layers to use cuBLAS.
const LARGE_SHAPES: [Shape; 3] = [(128, 2025, 128), (2049, 513, 515), (10_007, 2, 1001)];

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let result = run(&Vec::from_iter(arguments.iter().map(String::as_str)));
    result.inspect_err(|error| eprintln!("{error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run(arguments: &[&str]) -> Result<()> {
    match *arguments {
        ["self-test"] => run_self_test(false),
        ["self-test", "small"] => run_self_test(true),
        ["benchmark", device] => run(&["benchmark", device, "1"]),
        ["benchmark", _, _] => run(&[arguments, &JOB_NAMES].concat()),
        ["benchmark", device @ ("cuda" | "cpu"), divisor, ref jobs @ ..]
            if let Ok(divisor @ 1..) = divisor.parse()
                && jobs.iter().all(|job| JOB_NAMES.contains(job)) =>
        {
            run_benchmarks((device == "cuda").then(open_timed).transpose()?.as_ref(), divisor, jobs)
        }
        _ => Err(Error::Input(USAGE.into())),
    }
}

fn open_timed() -> Result<Cuda> {
    let start = Instant::now();
    let cuda = ml::device::open_verified_cuda()?;
    println!("start-up\t{:.2} s\t{}", start.elapsed().as_secs_f32(), compute::cuda::list_devices()?[0]);
    Ok(cuda)
}

/// The small test is for compute-sanitizer, which is slow.
fn run_self_test(is_small: bool) -> Result<()> {
    let (cuda, mut failure_count) = (Cuda::open_unchecked()?, 0);
    let mut report = |has_passed: bool, description: &str| {
        println!("{}\t{description}", if has_passed { "ok" } else { "FAILED" });
        failure_count += usize::from(!has_passed);
    };
    let shapes = [&THOROUGH_SHAPES[..], if is_small { &[] } else { &LARGE_SHAPES }].concat();
    let mut differences = compare_with_cpu(&cuda, &shapes)?;
    differences.sort_by(|a, b| a.error.total_cmp(&b.error));
    for (operation, worst) in
        BTreeMap::from_iter(differences.iter().map(|difference| (difference.operation, difference)))
    {
        report(
            worst.error <= worst.get_tolerance(),
            &format!("{operation}: {:.1e} at {:?}", worst.error, worst.shape),
        );
    }
    let count_graph_launches = || cuda.get_statistics().graph_launch_count;
    report(count_graph_launches() > 0, &format!("{} graph launches", count_graph_launches()));
    let (shape, streaming) = (shapes[shapes.len() - 1], Cuda::open_unchecked()?);
    report(run_operations(&cuda, shape)? == run_operations(&cuda, shape)?, "two runs are bit-identical");
    streaming.limit_device_memory(0);
    let is_accurate = compare_with_cpu(&streaming, &[(70, 35, 131)])?
        .iter()
        .all(|difference| difference.error <= difference.get_tolerance());
    report(is_accurate, "operations on mapped host memory");
    let sizes = [(151, [21, 5], 1), (3101, [301, 27], 7)];
    for &(cell_count, feature_counts, scale) in &sizes[..if is_small { 1 } else { 2 }] {
        let data = Data::simulate(cell_count, feature_counts);
        for model in Model::list_small(scale) {
            let (launch_count, comparison) = (count_graph_launches(), model.compare(&cuda, &data)?);
            let has_used_graphs = !model.trains_in_steps() || count_graph_launches() > launch_count;
            report(
                comparison.passes() && has_used_graphs,
                &format!("{cell_count} cells, {comparison:?}, {model:?}"),
            );
        }
        let counts = [
            Counts::simulate(2 * cell_count, 300 * scale, 200 * scale),
            Counts::simulate(2 * cell_count, 25, 200),
        ];
        let mut job = build_counts_job(&counts, Model::build_default_options(scale));
        add_experiment_design(&mut job);
        let comparison = compare_pipeline(&cuda, &job)?;
        report(comparison.passes(), &format!("{} cells from counts, {comparison:?}", 2 * cell_count));
    }
    if failure_count == 0 { Ok(()) } else { Err(Error::Device(format!("{failure_count} checks failed."))) }
}
