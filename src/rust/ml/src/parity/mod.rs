//! Compares every operation of a backend with the CPU's, on the same random values.

mod counts;
mod layout;
mod matrix;
mod neighbors;
mod neural;
mod rows;

use std::sync::Arc;

use compute::random::{self, Rng};
use compute::*;
use ndarray::{Array2, Zip};
use rand::seq::SliceRandom;

/// The rows and columns of a result, and the inner dimension of its products.
pub type Shape = (usize, usize, usize);

/// Enough to run every kernel, cuBLAS in both precisions, and a graph.
pub const QUICK_SHAPES: [Shape; 3] = [(37, 2, 645), (70, 35, 131), (5, 2100, 4)];
/// A layer with too many tiles for the fused kernels, for which a GPU uses cuBLAS.
const LARGE_LAYER_SHAPE: Shape = (66_000, 2, 3);
/// Counts with more columns than a GPU sorts at a time.
const WIDE_COUNTS_SHAPE: Shape = (4, 1, 13_000);
/// Sizes on both sides of those of warps, blocks and tiles.
pub const THOROUGH_SHAPES: [Shape; 9] = [
    (1, 1, 1),
    (37, 2, 5),
    (32, 32, 32),
    (129, 7, 128),
    (70, 35, 131),
    (530, 3, 9),
    (9, 261, 33),
    (5, 2100, 4),
    (6, 4, 2200),
];
/// The operations that a GPU computes in TF32, whose operands have a relative rounding error of 5e-4.
const TF32_OPERATIONS: [&str; 3] = ["linear_forward", "linear_backward", "training steps"];
const TF32_TOLERANCE: f32 = 5e-3;
const FLOAT32_TOLERANCE: f32 = 1e-3;

/// Each result, with the name of its operation.
pub type OperationResults = Vec<(&'static str, Array2<f32>)>;

#[derive(Debug)]
pub struct Difference {
    pub operation: &'static str,
    pub shape: Shape,
    /// The largest absolute difference, relative to the largest value of the result.
    pub error: f32,
}

impl Difference {
    pub fn get_tolerance(&self) -> f32 {
        if TF32_OPERATIONS.contains(&self.operation) { TF32_TOLERANCE } else { FLOAT32_TOLERANCE }
    }
}

pub fn compare_with_cpu<B: Backend>(backend: &B, shapes: &[Shape]) -> Result<Vec<Difference>> {
    let mut differences = Vec::new();
    let mut compare = |shape, actual: OperationResults, expected: OperationResults| {
        for ((operation, actual), (_, expected)) in actual.into_iter().zip(expected) {
            differences.push(Difference {
                operation,
                shape,
                error: compute_relative_error(&actual, &expected),
            });
        }
    };
    for &shape in shapes {
        compare(shape, run_operations(backend, shape)?, run_operations(&Cpu, shape)?);
    }
    compare(
        LARGE_LAYER_SHAPE,
        run_check(backend, |run| run.check_layers(LARGE_LAYER_SHAPE))?,
        run_check(&Cpu, |run| run.check_layers(LARGE_LAYER_SHAPE))?,
    );
    compare(
        WIDE_COUNTS_SHAPE,
        run_check(backend, |run| run.check_counts(WIDE_COUNTS_SHAPE))?,
        run_check(&Cpu, |run| run.check_counts(WIDE_COUNTS_SHAPE))?,
    );
    Ok(differences)
}

fn run_check<B: Backend>(
    backend: &B,
    check: impl FnOnce(&mut ParityRun<B>) -> Result<()>,
) -> Result<OperationResults> {
    let mut run = ParityRun { backend, rng: random::create_rng(1, 0), results: Vec::new() };
    check(&mut run).map(|()| run.results)
}

pub fn check_tolerance(differences: &[Difference]) -> Result<()> {
    match differences.iter().find(|difference| difference.error > difference.get_tolerance()) {
        None => Ok(()),
        Some(Difference { operation, shape, error }) => Err(Error::Device(format!(
            "The GPU disagrees with the CPU on {operation} at shape {shape:?}, with relative error {error:.1e}."
        ))),
    }
}

/// Infinite if either matrix has a NaN.
pub fn compute_relative_error(actual: &Array2<f32>, expected: &Array2<f32>) -> f32 {
    let scale = expected.iter().filter(|x| x.is_finite()).fold(1e-3, |max, x| x.abs().max(max));
    Zip::from(actual).and(expected).fold(0.0, |max_error: f32, a, b| {
        let error = if a == b { 0.0 } else { (a - b).abs() / scale };
        if error.is_nan() { f32::INFINITY } else { max_error.max(error) }
    })
}

/// The results of each operation at one shape.
pub fn run_operations<B: Backend>(backend: &B, shape: Shape) -> Result<OperationResults> {
    let mut run = ParityRun { backend, rng: random::create_rng(1, 0), results: Vec::new() };
    run.check_row_operations(shape)?;
    run.check_products(shape)?;
    run.check_gram(shape)?;
    run.check_counts(shape)?;
    run.check_sparse_statistics(shape)?;
    run.check_blocks(shape)?;
    run.check_cluster_offsets(shape)?;
    run.check_search(shape)?;
    run.check_candidate_search(shape)?;
    run.check_neighbor_lists(shape)?;
    run.check_neighbor_averages(shape)?;
    run.check_layers(shape)?;
    run.check_losses(shape)?;
    run.check_batch_norm(shape)?;
    run.check_attention(shape)?;
    run.check_reservoirs(shape)?;
    run.check_layout(shape)?;
    run.check_training(shape)?;
    Ok(run.results)
}

struct ParityRun<'a, B> {
    backend: &'a B,
    rng: Rng,
    results: OperationResults,
}

impl<B: Backend> ParityRun<'_, B> {
    fn draw_normal(&mut self, row_count: usize, column_count: usize) -> Result<B::Matrix> {
        self.backend.upload(random::draw_normal(&mut self.rng, (row_count, column_count), 1.0))
    }

    fn draw_positive(&mut self, row_count: usize, column_count: usize) -> Result<B::Matrix> {
        self.backend.upload(random::draw_uniform(&mut self.rng, (row_count, column_count), 1.0) + 1.1)
    }

    fn draw_values(&mut self, count: usize) -> Vec<f32> {
        random::draw_normal(&mut self.rng, (1, count), 1.0).into_iter().collect()
    }

    /// Rows of unequal length, some empty, with unsorted columns.
    fn draw_sparse(&mut self, row_count: usize, column_count: usize, deviation: f32) -> Result<B::Sparse> {
        let values = random::draw_normal(&mut self.rng, (row_count, column_count), deviation);
        let list_entries = |row: usize| {
            let entries = (0..column_count as u32).zip(values.row(row).to_vec()).rev();
            entries.filter(move |entry| row % 7 != 3 && entry.1 > -deviation)
        };
        self.backend.upload_sparse(&Arc::new(CsrMatrix::from_rows(row_count, column_count, list_entries)))
    }

    fn sample_distinct(&mut self, count: usize, upper_bound: usize) -> Vec<u32> {
        let mut indices: Vec<u32> = (0..upper_bound as u32).collect();
        indices.shuffle(&mut self.rng);
        indices[..count].to_vec()
    }

    fn draw_indices(&mut self, count: usize, upper_bound: usize) -> Result<B::Indices> {
        self.backend.upload_indices(&self.sample_distinct(count, upper_bound))
    }

    /// Rows x 2. Every row has at least one of the two blocks.
    fn list_present_blocks(row_count: usize) -> Array2<bool> {
        Array2::from_shape_fn((row_count, 2), |(row, block)| row % 5 != 1 + block)
    }

    fn record_sparse(&mut self, operation: &'static str, sparse: B::Sparse) -> Result<()> {
        let sparse = self.backend.download_sparse(sparse)?;
        let mut dense = Array2::zeros((sparse.nrows(), sparse.ncols()));
        (0..sparse.nrows())
            .for_each(|row| sparse.entries(row).for_each(|(column, x)| dense[[row, column]] += x));
        self.results.push((operation, dense));
        Ok(())
    }

    fn record(&mut self, operation: &'static str, matrices: &[&B::Matrix]) -> Result<()> {
        for matrix in matrices {
            self.results.push((operation, self.backend.download(matrix)?));
        }
        Ok(())
    }
}
