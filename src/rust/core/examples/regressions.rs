//! The package's side of `inst/benchmarks/regressions.py`: one job on the raw arrays in a directory.
//!
//! Usage: `regressions JOB DIRECTORY INPUTS TARGETS`. It prints the seconds taken, and writes `result`.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use compute::{Context, Cpu, CsrMatrix, MatrixBackend, Progress, Result, random};
use faer::{Accum, Mat, Par};
use ml::linalg::compute_randomized_svd;
use ml::regression::*;
use ndarray::{Array1, Array2};

fn read_values<T>(directory: &Path, name: &str, convert: fn([u8; 4]) -> T) -> Vec<T> {
    let bytes = std::fs::read(directory.join(name)).expect("the driver wrote the file");
    bytes.as_chunks().0.iter().copied().map(convert).collect()
}

fn run_regression(
    job: &str,
    directory: &Path,
    input_count: usize,
    target_count: usize,
) -> Result<(Instant, Array2<f32>)> {
    let read_matrix = |name, column_count| {
        let values = read_values(directory, name, f32::from_le_bytes);
        Array2::from_shape_vec((values.len() / column_count, column_count), values)
            .expect("the file has whole rows")
    };
    let (x, y, query) =
        (read_matrix("x", input_count), read_matrix("y", target_count), read_matrix("query", input_count));
    let start = Instant::now();
    let training_data =
        &TrainingData { inputs: x.view(), component_count: input_count, bag_count: 1, targets: y.view() };
    let (rng, progress) = (&mut random::create_rng(1, 0), &Progress::default());
    let tree_count = if job == "two-trees" { 2.0 } else { 40.0 };
    let mut settings = Settings::from_numbers(&[("penalty", 0.5), ("trees", tree_count), ("epochs", 2.0)]);
    settings.preset = Preset::PaperRna;
    let name = if job == "two-trees" { "rf" } else { job };
    let method = Method::list_all(&settings)?.into_iter().find(|method| method.get_name() == name);
    let method = method.unwrap_or_else(|| panic!("unknown job {job}"));
    let outputs = Output::expand_grid(&method.get_grid(), target_count);
    let regressor = method.fit(Context::new(&Cpu, progress), training_data, &outputs, rng)?;
    Ok((start, regressor.predict(Context::new(&Cpu, progress), query.view())?))
}

fn run_svd(directory: &Path, feature_count: usize, rank: usize) -> Result<(Instant, Array2<f32>)> {
    let [indptr, columns] =
        ["starts", "columns"].map(|name| read_values(directory, name, u32::from_le_bytes));
    let values = read_values(directory, "values", f32::from_le_bytes);
    let start = Instant::now();
    let row = |row: usize| (indptr[row] as usize..indptr[row + 1] as usize).map(|i| (columns[i], values[i]));
    let rows = Arc::new(CsrMatrix::from_rows(indptr.len() - 1, feature_count, row));
    let (center, rng) = (Array1::zeros(feature_count), &mut random::create_rng(1, 0));
    Ok((
        start,
        compute_randomized_svd(
            Context::new(&Cpu, &Progress::default()),
            &Cpu.upload_sparse(&rows)?,
            center.view(),
            rank,
            rng,
        )?
        .0,
    ))
}

/// Each thread multiplies its own square matrices, which measures faer's peak throughput.
fn run_products(size: usize, repeat_count: usize) -> (Instant, Array2<f32>) {
    let factor = Mat::from_fn(size, size, |i, j| (i as f32 - j as f32).sin());
    let start = Instant::now();
    rayon::broadcast(|_| {
        let mut out = Mat::zeros(size, size);
        for _ in 0..repeat_count {
            faer::linalg::matmul::matmul(&mut out, Accum::Replace, &factor, &factor, 1.0, Par::Seq);
        }
    });
    let operations = 2.0 * (size as f32).powi(3) * (repeat_count * rayon::current_num_threads()) as f32;
    (start, Array2::from_elem((1, 1), operations))
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().collect();
    let [_, job, directory, first, second] = &arguments[..] else {
        panic!("expected a job, a directory and two sizes")
    };
    let (directory, [first, second]) =
        (Path::new(directory), [first, second].map(|size| size.parse().expect("a size")));
    let (start, result) = match job.as_str() {
        "svd" => run_svd(directory, first, second)?,
        "products" => run_products(first, second),
        _ => run_regression(job, directory, first, second)?,
    };
    println!("{}", start.elapsed().as_secs_f64());
    let bytes: Vec<u8> = result.iter().flat_map(|x| x.to_le_bytes()).collect();
    std::fs::write(directory.join("result"), bytes).expect("the directory is writable");
    Ok(())
}
