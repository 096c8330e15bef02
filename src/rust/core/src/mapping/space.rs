//! The reference as the query cells of one combination of panels see it, and the search for their neighbors.

use compute::cpu::{multiply_matrices, remove_self_neighbors};
use compute::random::create_rng;
use compute::rows::{gather_rows, scale_columns};
use compute::{Backend, Context, KnnResult, Result};
use ndarray::{Array1, Array2, Axis, Zip, s};

use crate::embedding::{CellSignal, EmbeddingModel};
use crate::encoder::Encoder;
use crate::integrate::{Components, JointIndex};

/// Saved models depend on this stream: never renumber it.
const INDEX_STREAM: u64 = 0x7370_6163;

/// Cells with normalized components, and what normalization discarded.
#[derive(Clone)]
pub struct Points {
    pub components: Components,
    /// Cells x modalities.
    pub signals: Array2<CellSignal>,
}

impl Points {
    pub fn select(&self, cells: &[usize]) -> Self {
        Self { components: self.components.select(cells), signals: gather_rows(self.signals.view(), cells) }
    }

    /// One modality before normalization.
    pub fn compute_scores(&self, modality: usize, encoder: &Encoder) -> Array2<f32> {
        let factors =
            self.signals.column(modality).map(|signal| signal.length.hypot(encoder.length_offset.sqrt()));
        &self.components.block(modality) * &factors.insert_axis(Axis(1))
    }

    pub fn replace_scores(&mut self, modality: usize, encoder: &Encoder, scores: &Array2<f32>) {
        let columns = self.components.columns(modality);
        Zip::from(self.components.values.slice_mut(s![.., columns]).rows_mut())
            .and(self.signals.column_mut(modality))
            .and(scores.rows())
            .par_for_each(|mut point, signal, scores| {
                signal.length = scores.dot(&scores).sqrt();
                point.assign(&scores);
                point /= signal.length.hypot(encoder.length_offset.sqrt());
            });
    }
}

/// A modality that the query cells have.
pub struct QueryPanel {
    pub modality: usize,
    /// `Encoder::compute_recovery_matrix`, or `None` if the panel is complete.
    pub recovery: Option<Array2<f32>>,
}

pub struct Neighbors {
    pub knn: KnnResult,
    /// Cells x modalities, with rows that sum to one.
    pub weights: Array2<f32>,
}

impl Neighbors {
    pub fn take_nearest(&self, count: usize) -> KnnResult {
        let nearest = s![.., ..count.min(self.knn.indices.ncols())];
        KnnResult {
            indices: self.knn.indices.slice(nearest).to_owned(),
            distances: self.knn.distances.slice(nearest).to_owned(),
        }
    }
}

pub struct ReferenceSpace<'a, B: Backend> {
    pub context: Context<'a, B>,
    pub model: &'a EmbeddingModel,
    /// Those that the query cells have.
    pub modalities: Vec<usize>,
    /// The reference cells, as they would be encoded from the query's features alone.
    pub points: Points,
    /// Each modality's typical weight, or zero if the query lacks it.
    pub mean_weights: Array1<f32>,
    index: JointIndex<'a, B>,
    log_weights: B::Matrix,
}

impl<'a, B: Backend> ReferenceSpace<'a, B> {
    /// Unless `is_corrected`, the reference cells keep their batch effects, so that a cell of unknown batch finds the
    /// batch that it resembles.
    pub fn new(
        context: Context<'a, B>,
        model: &'a EmbeddingModel,
        panels: &[QueryPanel],
        is_corrected: bool,
    ) -> Result<Self> {
        let reference = &model.reference_cells;
        let mut points =
            Points { components: reference.components.clone(), signals: reference.signals.clone() };
        if let Some(offsets) = reference.batch_offsets.as_ref().filter(|_| !is_corrected) {
            points.components.values += offsets;
        }
        let mut log_weights = reference.log_modality_weights.clone();
        let mut mean_weights = Array1::zeros(model.modalities.len());
        for &QueryPanel { modality, ref recovery } in panels {
            let encoder = &model.modalities[modality].encoder;
            // An imputed block has the scale of an average cell.
            let present = reference.components.present.column(modality);
            Zip::from(points.signals.column_mut(modality)).and(present).for_each(|signal, &is_present| {
                signal.length = if is_present { signal.length } else { 1.0 };
            });
            let mut fraction = 1.0;
            if let Some(recovery) = recovery {
                let scores =
                    multiply_matrices(points.compute_scores(modality, encoder).view(), recovery.view());
                points.replace_scores(modality, encoder, &scores);
                fraction = encoder.compute_recovered_fraction(recovery).max(1e-6);
            }
            log_weights.column_mut(modality).mapv_inplace(|log_weight| log_weight + fraction.ln());
            mean_weights[modality] = (fraction * reference.mean_weights[modality]).max(1e-12);
        }
        mean_weights /= mean_weights.sum();
        let rng = &mut create_rng(0, INDEX_STREAM);
        Ok(Self {
            index: JointIndex::new(
                context,
                &points.components,
                &reference.neighbor_options,
                panels.len() > 1,
                rng,
            )?,
            log_weights: context.backend.upload(log_weights)?,
            modalities: panels.iter().map(|panel| panel.modality).collect(),
            context,
            model,
            points,
            mean_weights,
        })
    }

    pub fn get_encoder(&self, modality: usize) -> &'a Encoder {
        &self.model.modalities[modality].encoder
    }

    /// The modalities that the query has, side by side, each scaled by the square root of its typical weight.
    pub fn join_modalities(&self, cells: &Components) -> Array2<f32> {
        let scaled = scale_columns(
            cells.values.view(),
            cells.repeat_for_columns(self.mean_weights.sqrt().view()).view(),
        );
        let blocks = self.modalities.iter().map(|&modality| scaled.slice(s![.., cells.columns(modality)]));
        compute::rows::hstack(&Vec::from_iter(blocks))
    }

    pub fn search(&self, cells: &Components, count: usize) -> Result<Neighbors> {
        let backend = self.context.backend;
        let present =
            Array2::from_shape_fn(cells.present.dim(), |(_, modality)| self.modalities.contains(&modality));
        let (knn, weights) = self.index.search(
            &backend.upload(cells.values.view())?,
            present.view(),
            &self.log_weights,
            count,
        )?;
        Ok(Neighbors { knn: backend.download_knn(knn)?, weights: backend.download_owned(weights)? })
    }

    /// The neighbors of some reference `cells` among the others.
    pub fn search_reference(&self, cells: &[usize], count: usize) -> Result<Neighbors> {
        let Neighbors { mut knn, weights } = self.search(&self.points.components.select(cells), count + 1)?;
        // `remove_self_neighbors` looks for a row's own index, which this makes that of no other neighbor.
        let row_count = cells.len() as u32;
        for ((row, mut neighbors), &cell) in (0..).zip(knn.indices.rows_mut()).zip(cells) {
            neighbors.mapv_inplace(|other| if other as usize == cell { row } else { other + row_count });
        }
        let mut knn = remove_self_neighbors(knn);
        knn.indices -= row_count;
        Ok(Neighbors { knn, weights })
    }
}
