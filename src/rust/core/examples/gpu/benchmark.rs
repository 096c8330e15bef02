//! Times whole fits, from values in host memory. `inst/benchmarks/pytorch.py` has the same shapes.

use std::time::Instant;

use compute::{Backend, Cpu, Cuda, Result};
use ml::regression::ElmOptions;
use neuromdavis_core::embedding::{EmbeddingOptions, EmbeddingPreset};

use crate::counts::Counts;
use crate::models::{Data, Model};
use crate::pipeline::{build_counts_job, run_pipeline};

pub const JOB_NAMES: [&str; 5] = ["counts", "paper", "ridge", "elm", "dnn"];

/// Prints the time of each of the `jobs`, on the CPU if there is no `cuda`.
pub fn run_benchmarks(cuda: Option<&Cuda>, divisor: usize, jobs: &[&str]) -> Result<()> {
    for job in jobs {
        match cuda {
            Some(cuda) => run_benchmark(cuda, divisor, job)?,
            None => run_benchmark(&Cpu, divisor, job)?,
        }
    }
    cuda.inspect(|cuda| println!("{:?}", cuda.get_statistics()));
    if let Some(cuda) = cuda {
        cuda.disable_scheduler();
        for job in jobs.iter().filter(|job| matches!(**job, "paper" | "dnn")) {
            print!("without the graph scheduler: ");
            run_benchmark(cuda, divisor, job)?;
        }
    }
    Ok(())
}

fn run_benchmark(backend: &impl Backend, divisor: usize, job: &str) -> Result<()> {
    let divide = |cell_count: usize| (cell_count / divisor).max(100);
    let paper = EmbeddingOptions { patience: None, ..EmbeddingOptions::from_preset(EmbeddingPreset::Paper) };
    let (name, cell_count, feature_counts, model) = match job {
        "paper" => ("paper preset, 500 epochs", 30_672, [2000, 25], Model::Embedding(paper)),
        "ridge" => ("ridge", 105_942, [512, 512], Model::Ridge),
        "elm" => (
            "ELM, 8000 units",
            105_942,
            [512, 512],
            Model::Elm(ElmOptions { unit_count: 8000, lambda: None }),
        ),
        "dnn" => {
            ("DNN, 20 epochs", 105_942, [512, 512], Model::Dnn(Model::build_network_options(384, 20, 256)))
        }
        _ => return run_counts_benchmark(backend, divide(1_000_000)),
    };
    let (cell_count, data) = (divide(cell_count), Data::simulate(divide(cell_count), feature_counts));
    // As on PyTorch's side, a small fit first loads the libraries' kernels.
    model.fit(backend, &Data::simulate(128, feature_counts))?;
    let start = Instant::now();
    model.fit(backend, &data)?;
    println!(
        "{name}\t{:.3} s\t{cell_count} cells, {feature_counts:?} features",
        start.elapsed().as_secs_f32()
    );
    Ok(())
}

fn run_counts_benchmark(backend: &impl Backend, cell_count: usize) -> Result<()> {
    let counts = [Counts::simulate(cell_count, 20_000, 1200), Counts::simulate(cell_count, 25, 200)];
    let options =
        EmbeddingOptions { return_graph: true, ..EmbeddingOptions::from_preset(EmbeddingPreset::Default) };
    let (job, start) = (build_counts_job(&counts, options), Instant::now());
    run_pipeline(backend, &job)?;
    let (seconds, gene_count) = (start.elapsed().as_secs_f32(), counts[0].count_entries() / cell_count);
    println!(
        "default preset, from counts\t{seconds:.3} s\t{cell_count} cells, {gene_count} genes detected in each"
    );
    Ok(())
}
