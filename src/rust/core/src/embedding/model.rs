//! A trained embedding, and its results for each cell.

use compute::rows::{gather_rows, scatter_rows};
use compute::{Backend, Context, Error, GemmOperand, Result, WriteMode};
use ndarray::{Array1, Array2, ArrayView2, Axis};

use super::readout::compute_hidden_activations;
use super::{DecoderWeights, FeatureReadout, ProjectionOptions, VoteOptions};
use crate::encoder::{CellCounts, EncodedCells, Encoder};
use crate::integrate::{Components, NeighborOptions};
use crate::preprocess::{Normalizer, Scaler};

/// The number of values that `decode` computes at a time.
const DECODE_BLOCK_SIZE: usize = 1 << 24;

#[derive(Clone, Debug)]
pub struct ModalityModel {
    pub name: String,
    pub encoder: Encoder,
    /// The modality's weight in the reconstruction loss.
    pub weight: f32,
    /// `None` if the decoder's head outputs components.
    pub feature_target: Option<FeatureTarget>,
    pub readout: FeatureReadout,
}

/// The scaled values of the encoder's features, which the paper's preset reconstructs.
#[derive(Clone, Debug)]
pub struct FeatureTarget {
    pub normalizer: Normalizer,
    pub scaler: Scaler,
}

/// What normalization discards of one modality of a cell.
#[derive(Clone, Copy, Debug, Default)]
pub struct CellSignal {
    /// The length of the scores.
    pub length: f32,
    pub counts: CellCounts,
}

impl CellSignal {
    /// Cells x modalities.
    pub fn measure_all<B: Backend>(backend: &B, modalities: &[EncodedCells<B>]) -> Result<Array2<Self>> {
        let mut signals = Array2::default((modalities[0].present.len(), modalities.len()));
        for (mut column, EncodedCells { scores, counts, .. }) in
            signals.columns_mut().into_iter().zip(modalities)
        {
            let squares = backend.download_owned(backend.compute_row_distances(scores, None)?)?;
            for ((signal, square), &counts) in column.iter_mut().zip(squares).zip(counts) {
                *signal = Self { length: square.sqrt(), counts };
            }
        }
        Ok(signals)
    }
}

/// The training cells that a model keeps, among which new cells find their neighbors.
#[derive(Clone, Debug)]
pub struct ReferenceCells {
    /// Normalized, with batch offsets subtracted and missing modalities imputed.
    pub components: Components,
    /// Cells x components, if the fit had batches.
    pub batch_offsets: Option<Array2<f32>>,
    /// Cells x modalities.
    pub signals: Array2<CellSignal>,
    /// See `JointNeighbors::log_weights`.
    pub log_modality_weights: Array2<f32>,
    /// Each modality's mean weight, in the cells that have it.
    pub mean_weights: Array1<f32>,
    /// Each cell's mean squared distance from its neighbors, over the mean of those. Ones if no graph was built.
    pub relative_spacings: Array1<f32>,
    pub coordinates: Array2<f32>,
    pub neighbor_options: NeighborOptions,
}

impl ReferenceCells {
    /// The factors from components to latent components.
    pub fn get_latent_scales(&self) -> Array1<f32> {
        self.components.repeat_for_columns(self.mean_weights.sqrt().view())
    }
}

#[derive(Clone, Debug)]
pub struct EmbeddingModel {
    pub modalities: Vec<ModalityModel>,
    pub decoder: DecoderWeights,
    pub reference_cells: ReferenceCells,
    pub projection: ProjectionOptions,
    pub votes: VoteOptions,
}

pub struct CellEmbedding {
    /// Cells x dimensions.
    pub coordinates: Array2<f32>,
    /// Cells x modalities: each modality's weight in the neighbor search.
    pub weights: Array2<f32>,
    /// Cells x modalities: the decoder's error, or NaN if the cell lacks the modality.
    pub errors: Array2<f32>,
}

impl CellEmbedding {
    pub fn zeros(cell_count: usize, dimension_count: usize, modality_count: usize) -> Self {
        let weights = Array2::zeros((cell_count, modality_count));
        Self { coordinates: Array2::zeros((cell_count, dimension_count)), errors: weights.clone(), weights }
    }

    /// Copies row `i` of `source` to row `cells[i]`.
    pub fn assign(&mut self, cells: &[usize], source: &Self) {
        scatter_rows(&mut self.coordinates, cells, source.coordinates.view());
        scatter_rows(&mut self.weights, cells, source.weights.view());
        scatter_rows(&mut self.errors, cells, source.errors.view());
    }
}

impl EmbeddingModel {
    pub fn dimension_count(&self) -> usize {
        self.reference_cells.coordinates.ncols()
    }

    /// Points x features: the decoded normalized values of one modality, in `batch` or averaged over batches.
    pub fn decode<B: Backend>(
        &self,
        Context { backend, progress }: Context<B>,
        coordinates: ArrayView2<f32>,
        modality: usize,
        features: &[u32],
        batch: Option<usize>,
    ) -> Result<Array2<f32>> {
        Error::check_count("dimensions", self.dimension_count(), coordinates.ncols())?;
        let readout = (self.modalities.get(modality).map(|modality| &modality.readout))
            .filter(|readout| features.iter().all(|&feature| (feature as usize) < readout.weights.nrows()))
            .filter(|readout| batch.is_none_or(|batch| batch < readout.batch_offsets.nrows()))
            .ok_or_else(|| Error::Model("a modality, feature or batch index is out of range".into()))?;
        let weights = backend.upload(gather_rows(readout.weights.view(), features))?;
        let mut values = Array2::zeros((coordinates.nrows(), features.len()));
        let block_size = (DECODE_BLOCK_SIZE / features.len().max(256)).max(1);
        let blocks = coordinates.axis_chunks_iter(Axis(0), block_size);
        for (i, (block, mut out)) in blocks.zip(values.axis_chunks_iter_mut(Axis(0), block_size)).enumerate()
        {
            progress.report("Decoding", i * block_size, coordinates.nrows())?;
            let hidden = compute_hidden_activations(backend, &self.decoder, modality, block)?;
            let predictors = backend.upload(readout.whiten(hidden.view()))?;
            let mut product = backend.zeros(block.nrows(), features.len())?;
            let (left, right) = (GemmOperand::Plain(&predictors), GemmOperand::Transposed(&weights));
            backend.gemm(&mut product, WriteMode::Replace, left, right);
            out.assign(&backend.download(&product)?);
        }
        if let Some(batch) = batch {
            values += &gather_rows(readout.batch_offsets.row(batch).insert_axis(Axis(1)), features).t();
        }
        Ok(values)
    }
}
