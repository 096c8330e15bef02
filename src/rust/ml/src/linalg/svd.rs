//! Randomized SVD by block Lanczos iteration (Musco and Musco 2015), with implicit centering of a sparse matrix.
//!
//! With `A` the centered matrix, each iteration appends `A'A` times the latest block to an orthonormal basis. The
//! result is the eigendecomposition of the Nystrom approximation of `A'A` on that basis.

use compute::GemmOperand::{Plain, Transposed};
use compute::random::{self, Rng};
use compute::{Backend, Context, DeviceMatrix, Error, Result, WriteMode};
use ndarray::{Array1, Array2, ArrayView1, ArrayView2, Axis, s};

use super::compute_symmetric_eigen;

/// Sparse products cost the same for any width up to this.
const BLOCK_WIDTH: usize = 32;
/// The basis has twice as many columns as the rank, and this many more blocks.
const EXTRA_BLOCK_COUNT: usize = 3;
/// A direction with less than this fraction of the largest variance is float32 rounding error.
const MIN_VARIANCE_RATIO: f64 = 1e-6;
/// One round of orthonormalization amplifies a direction by at most the inverse square root of this.
const MIN_ROUND_RATIO: f64 = 1e-5;
/// A direction is orthogonal to the basis once a further round keeps this fraction of its squared length.
const MIN_KEPT_FRACTION: f64 = 0.1;
const MAX_ROUND_COUNT: usize = 3;

/// The number of columns that the basis of a rank-`rank` decomposition holds.
pub fn count_basis_columns(rank: usize, column_count: usize) -> usize {
    ((2 * rank).next_multiple_of(BLOCK_WIDTH) + (EXTRA_BLOCK_COUNT + 1) * BLOCK_WIDTH).min(column_count)
}

/// The leading right singular vectors of `rows - center` as columns, and the variance along each.
/// There are fewer than `rank` where the data has fewer dimensions.
pub fn compute_randomized_svd<B: Backend>(
    context: Context<B>,
    rows: &B::Sparse,
    center: ArrayView1<f32>,
    rank: usize,
    rng: &mut Rng,
) -> Result<(Array2<f32>, Array1<f32>)> {
    let (axes, spectrum) =
        compute_deflated_svd(context, rows, center, Array2::zeros((center.len(), 0)).view(), rank, rng)?;
    let variances = spectrum.slice_move(s![..axes.ncols()]);
    Ok((axes, variances))
}

/// As `compute_randomized_svd`, after the orthonormal columns of `excluded` are projected out of each row. The
/// variances continue past the axes, with lower bounds for the directions that follow.
pub fn compute_deflated_svd<B: Backend>(
    Context { backend, progress }: Context<B>,
    rows: &B::Sparse,
    center: ArrayView1<f32>,
    excluded: ArrayView2<f32>,
    rank: usize,
    rng: &mut Rng,
) -> Result<(Array2<f32>, Array1<f32>)> {
    let (row_count, column_count) = B::get_sparse_shape(rows);
    let excluded = (excluded.ncols() > 0).then(|| backend.upload(excluded)).transpose()?;
    let deflate = |block: &mut B::Matrix| -> Result<()> {
        if let Some(excluded) = &excluded {
            let mut projection = backend.zeros(excluded.ncols(), block.ncols())?;
            backend.gemm(&mut projection, WriteMode::Replace, Transposed(excluded), Plain(block));
            backend.gemm(block, WriteMode::Subtract, Plain(excluded), Plain(&projection));
        }
        Ok(())
    };
    let basis_width = count_basis_columns(rank, column_count);
    let (mut first_block, iteration_count) = if basis_width == column_count {
        (backend.upload(Array2::eye(column_count))?, 1)
    } else {
        let mut block = backend.upload(random::draw_uniform(rng, (column_count, BLOCK_WIDTH), 1.0))?;
        deflate(&mut block)?;
        (orthonormalize(backend, block, &[])?, basis_width / BLOCK_WIDTH - 1)
    };
    deflate(&mut first_block)?;
    let width = first_block.ncols();
    let center = backend.upload(center.insert_axis(Axis(1)))?;
    let ones = backend.upload(Array2::ones((row_count, 1)))?;
    let (mut scores, mut offset) = (backend.zeros(row_count, width)?, backend.zeros(1, width)?);
    let mut product = backend.zeros(column_count, width)?;
    // `A'A * basis[j]` is the sum of `basis[i]` times block `(i, j)` of this block tridiagonal matrix.
    let mut coefficients = Array2::zeros((basis_width, iteration_count * width));
    let mut basis = vec![first_block];
    for j in 0..iteration_count {
        progress.report("Finding components", j, iteration_count)?;
        backend.spmm(&mut scores, Plain(rows), &basis[j]);
        backend.gemm(&mut offset, WriteMode::Replace, Transposed(&center), Plain(&basis[j]));
        backend.gemm(&mut scores, WriteMode::Subtract, Plain(&ones), Plain(&offset));
        progress.check()?;
        backend.spmm(&mut product, Transposed(rows), &scores);
        backend.gemm(&mut offset, WriteMode::Replace, Transposed(&ones), Plain(&scores));
        backend.gemm(&mut product, WriteMode::Subtract, Plain(&center), Plain(&offset));
        deflate(&mut product)?;
        let mut record_coefficients = |i: usize, block: &B::Matrix| -> Result<f64> {
            let values = compute_inner_products(backend, block, &product)?;
            coefficients
                .slice_mut(s![i * width..(i + 1) * width, j * width..(j + 1) * width])
                .assign(&values);
            Ok(values.fold(f32::MIN_POSITIVE.into(), |max, x| x.abs().max(max)))
        };
        let mut magnitude = 0.0;
        for (i, block) in basis.iter().enumerate().skip(j.saturating_sub(1)) {
            magnitude = record_coefficients(i, block)?.max(magnitude);
        }
        if width < column_count {
            // Without rescaling, the block's Gram matrix could overflow or underflow.
            let mut block = backend.zeros(column_count, width)?;
            backend.axpby(&mut block, 0.0, &product, magnitude.recip() as f32);
            // Orthonormalization amplifies what rounding left of the excluded directions.
            let mut block = orthonormalize(backend, block, &basis)?;
            deflate(&mut block)?;
            basis.push(block);
            record_coefficients(j + 1, &basis[j + 1])?;
        }
    }

    let (eigenvalues, vectors) = decompose_nystrom(&coefficients, rank)?;
    let mut axes = backend.zeros(column_count, vectors.ncols())?;
    for (block, vectors) in basis.iter().zip(vectors.axis_chunks_iter(Axis(0), width)) {
        backend.gemm(&mut axes, WriteMode::Add, Plain(block), Plain(&backend.upload(vectors)?));
    }
    let axes = backend.download(&axes)?;
    // The sign of a singular vector depends on rounding, so it is fixed by making the third moment positive.
    let skews = axes.rows().into_iter().fold(Array1::zeros(axes.ncols()), |mut sums, row| {
        sums.zip_mut_with(&row, |sum: &mut f32, x| *sum += x * x * x);
        sums
    });
    Ok((axes * skews.mapv(f32::signum), eigenvalues.mapv(|x| (x / row_count as f64) as f32)))
}

/// The eigenvalues, and at most `rank` leading eigenvectors, of `H T^+ H'`, where `T` is the leading square block of `H = coefficients`.
fn decompose_nystrom(coefficients: &Array2<f64>, rank: usize) -> Result<(Array1<f64>, Array2<f32>)> {
    let decompose = |matrix: Array2<f64>| {
        let (values, vectors) = compute_symmetric_eigen(matrix.view())?;
        let count = values.iter().take_while(|&&x| x > MIN_VARIANCE_RATIO * values[0]).count();
        if count == 0 {
            return Err(Error::Input("No feature varies between its cells.".into()));
        }
        Ok((values.slice_move(s![..count]), vectors.slice_move(s![.., ..count])))
    };
    let square = coefficients.slice(s![..coefficients.ncols(), ..]);
    let (mut values, mut vectors) = decompose((&square + &square.t()) * 0.5)?;
    if !coefficients.is_square() {
        let factor = coefficients.dot(&(vectors / values.sqrt()));
        (values, vectors) = decompose(factor.dot(&factor.t()))?;
    }
    let rank = rank.min(values.len());
    Ok((values, vectors.slice(s![.., ..rank]).mapv(|x| x as f32)))
}

/// An orthonormal basis of the part of `block` outside `basis`. Directions that are lost to rounding become zero.
fn orthonormalize<B: Backend>(backend: &B, mut block: B::Matrix, basis: &[B::Matrix]) -> Result<B::Matrix> {
    let mut whitened = backend.zeros(block.nrows(), block.ncols())?;
    let mut projection = backend.zeros(block.ncols(), block.ncols())?;
    for round in 0..MAX_ROUND_COUNT {
        // In exact arithmetic, a Lanczos block is already orthogonal to all but the last two.
        for earlier in &basis[if round == 0 { basis.len().saturating_sub(2) } else { 0 }..] {
            backend.gemm(&mut projection, WriteMode::Replace, Transposed(earlier), Plain(&block));
            backend.gemm(&mut block, WriteMode::Subtract, Plain(earlier), Plain(&projection));
        }
        let (values, vectors) =
            compute_symmetric_eigen(compute_inner_products(backend, &block, &block)?.view())?;
        let is_final =
            round + 1 == MAX_ROUND_COUNT || round > 0 && values.iter().all(|&x| x > MIN_KEPT_FRACTION);
        let floor = (MIN_ROUND_RATIO * values[0]).max(f32::MIN_POSITIVE.into());
        let compute_scale =
            |x: f64| if is_final && x <= MIN_KEPT_FRACTION { 0.0 } else { x.max(floor).sqrt().recip() };
        let whitener = backend.upload((vectors * values.mapv(compute_scale)).mapv(|x| x as f32))?;
        backend.gemm(&mut whitened, WriteMode::Replace, Plain(&block), Plain(&whitener));
        std::mem::swap(&mut block, &mut whitened);
        if is_final {
            break;
        }
    }
    Ok(block)
}

/// `left' * right`, on the host.
fn compute_inner_products<B: Backend>(
    backend: &B,
    left: &B::Matrix,
    right: &B::Matrix,
) -> Result<Array2<f64>> {
    let mut products = backend.zeros(left.ncols(), right.ncols())?;
    backend.gemm(&mut products, WriteMode::Replace, Transposed(left), Plain(right));
    Ok(backend.download(&products)?.mapv(f64::from))
}
