//! A fitted encoder, and its application to any cells.

use compute::counts::CountTransform;
use compute::{Backend, Context, DeviceMatrix, Error, GemmOperand, Result, RowSelection};
use ndarray::{Array1, Array2};

use crate::assay::{Assay, CellBlock, Layer, LoadedCells, Panels};
use crate::preprocess::{Normalization, NormalizedMatrix, Normalizer, Scaler};

#[derive(Clone, Debug)]
pub struct Encoder {
    pub normalizer: Normalizer,
    /// The selected features, in increasing order.
    pub features: Vec<u32>,
    pub scaler: Scaler,
    /// Selected features x directions of technical variation, with orthonormal columns.
    pub nuisance: Array2<f32>,
    /// Selected features x components. The columns are orthonormal, and orthogonal to `nuisance`.
    pub loadings: Array2<f32>,
    /// The variance along each of the `loadings`.
    pub variances: Array1<f32>,
    /// The mean variance in the directions that no component covers.
    pub noise_variance: f32,
    /// The variance that noise alone gives each component of the training cells.
    pub noise_edges: Array1<f32>,
    /// The factor by which the scores of new cells are shorter than those of the training cells, whose own noise
    /// the loadings were fitted to. It is near zero if the components are noise.
    pub shrinkage: f32,
    /// Each component's multiplier. The scores of the training cells have a mean squared length of about one.
    pub component_scales: Array1<f32>,
    /// Added to the squared length of the scores before they are divided by their length.
    pub length_offset: f32,
    /// For each of the assay's features, its weight in `CellCounts::rare`. Empty if there are no such counts.
    pub rare_weights: Vec<f32>,
}

/// Sums of a cell's counts over the selected features, as if its panel had all of them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CellCounts {
    pub total: f32,
    pub rare: f32,
}

/// One modality of every cell of a job. A cell that lacks it has zeros.
pub struct EncodedCells<B: Backend> {
    /// Cells x components.
    pub scores: B::Matrix,
    pub present: Vec<bool>,
    /// Zeros if the encoder has no rare features.
    pub counts: Vec<CellCounts>,
}

impl<B: Backend> EncodedCells<B> {
    /// For cells that all lack the modality.
    pub fn absent(backend: &B, cell_count: usize, rank: usize) -> Result<Self> {
        let (present, counts) = (vec![false; cell_count], vec![CellCounts::default(); cell_count]);
        Ok(Self { scores: backend.zeros(cell_count, rank)?, present, counts })
    }
}

/// Cells that have been read, so that their counts can be released.
pub(super) struct ScaledCells<B: Backend> {
    pub cells: Vec<u32>,
    /// The result of `Encoder::build_transform`.
    pub rows: B::Sparse,
    pub counts: Vec<CellCounts>,
}

impl Encoder {
    pub fn rank(&self) -> usize {
        self.variances.len()
    }

    /// Maps the cells of `layers` to the selected features, normalized and scaled but not centered.
    pub fn build_transform(&self, layers: &[Layer]) -> CountTransform<'_> {
        self.normalizer.build_transform(layers, &self.features, Some(self.scaler.as_scaling()))
    }

    /// The result of `build_transform` on `cells`, in host memory.
    pub fn scale_features(&self, cells: &CellBlock) -> NormalizedMatrix {
        NormalizedMatrix::new(cells, &self.build_transform(cells.layers))
    }

    /// Each component's part of the variance of the scores.
    pub fn compute_component_fractions(&self) -> Array1<f32> {
        let variances = &self.variances * self.component_scales.pow2();
        &variances / variances.sum()
    }

    /// The fraction of the scores' variance that each selected feature carries.
    pub fn compute_variance_fractions(&self) -> Array1<f32> {
        self.loadings.pow2().dot(&self.compute_component_fractions())
    }

    /// Encodes all the assay's cells, which are read a block at a time.
    pub fn transform<B: Backend>(&self, context: Context<B>, assay: &Assay) -> Result<EncodedCells<B>> {
        Error::check_count("features", self.normalizer.feature_count(), assay.feature_count)?;
        self.transform_with_sample(context, assay, None)
    }

    /// The cells of `sample` are not read again.
    pub(super) fn transform_with_sample<B: Backend>(
        &self,
        Context { backend, progress }: Context<B>,
        assay: &Assay,
        sample: Option<ScaledCells<B>>,
    ) -> Result<EncodedCells<B>> {
        let (cell_count, panels) = (assay.columns.len(), Panels::from_all_cells(assay, &self.features));
        let weights = backend.upload(self.build_weights(&panels))?;
        // Row zero is for the cells that lack the modality. The other rows are in the order of reading.
        let mut products = backend.zeros(cell_count + 1, weights.ncols())?;
        let (mut row_of_cell, mut first_row) = (vec![0; cell_count], 1);
        let mut counts = vec![CellCounts::default(); cell_count];
        let mut append_rows = |row_of_cell: &mut [usize], block: ScaledCells<B>| -> Result<()> {
            backend.paste_matrix(
                &mut products,
                (first_row, 0),
                &multiply_sparse(backend, &block.rows, &weights)?,
            )?;
            (first_row..).zip(&block.cells).for_each(|(row, &cell)| row_of_cell[cell as usize] = row);
            block.cells.iter().zip(block.counts).for_each(|(&cell, sums)| counts[cell as usize] = sums);
            first_row += block.cells.len();
            Ok(())
        };
        if let Some(sample) = sample {
            append_rows(&mut row_of_cell, sample)?;
        }
        let (mut cells, block_size) =
            (assay.list_cells_in_storage_order(), assay.block_size() * B::BLOCK_SCALE);
        cells.retain(|&cell| row_of_cell[cell as usize] == 0);
        let transform = self.build_transform(&assay.layers);
        for (index, block) in cells.chunks(block_size).enumerate() {
            progress.report("Encoding cells", index * block_size, cells.len())?;
            let block = LoadedCells::new(backend, assay, block)?;
            let rows = backend.normalize_counts(&block.counts, &transform)?;
            let counts = sum_counts(&block, &self.normalizer, &self.rare_weights)?;
            append_rows(&mut row_of_cell, ScaledCells { cells: block.cells, rows, counts })?;
        }
        let ordered = backend.select_rows(&products, RowSelection::Indices(&row_of_cell))?;
        drop(products);
        let scores = self.convert_products(backend, ordered, &panels)?;
        Ok(EncodedCells { scores, present: assay.columns.iter().map(Option::is_some).collect(), counts })
    }
}

/// Empty if `rare_weights` is.
pub(super) fn sum_counts<B: Backend>(
    cells: &LoadedCells<B>,
    normalizer: &Normalizer,
    rare_weights: &[f32],
) -> Result<Vec<CellCounts>> {
    if rare_weights.is_empty() {
        return Ok(Vec::new());
    }
    let (backend, layers) = (cells.backend, &cells.assay.layers);
    let sum_cells = |size_weights: Vec<f32>| {
        let transform = CountTransform {
            normalization: Normalization::Identity,
            size_corrections: normalizer.compute_size_corrections(layers, &size_weights),
            size_weights,
            ..normalizer.build_transform(&[], &[], None)
        };
        backend.download_owned(backend.compute_cell_sizes(&cells.counts, &transform)?)
    };
    let totals = sum_cells(normalizer.size_factor_mask.iter().map(|&is_used| is_used.into()).collect())?;
    let sums = totals.into_iter().zip(sum_cells(rare_weights.to_vec())?);
    Ok(sums.map(|(total, rare)| CellCounts { total, rare }).collect())
}

pub(super) fn multiply_sparse<B: Backend>(
    backend: &B,
    left: &B::Sparse,
    right: &B::Matrix,
) -> Result<B::Matrix> {
    let mut product = backend.zeros(B::get_sparse_shape(left).0, right.ncols())?;
    backend.spmm(&mut product, GemmOperand::Plain(left), right);
    Ok(product)
}
