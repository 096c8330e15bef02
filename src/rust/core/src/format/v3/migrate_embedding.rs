//! Migrates an embedding. Format 2 had a PCA for the decoder, and a second encoder for mapping, which becomes the
//! only one. Format 1 had only the PCA. The decoder's last layer is converted to the new components.

use compute::cpu::multiply_matrices;
use compute::list_block_columns;
use compute::rows::{average_groups, gather_rows, hstack};
use ml::linalg::solve_positive_definite;
use ndarray::{Array1, Array2, ArrayView1, ArrayView2, Axis, s};

use super::embedding::{
    CellSignals, Components, EmbeddingModel, FeatureTarget, ModalityModel, ProjectionOptions, ReferenceCells,
    VoteOptions,
};
use super::encoder::{Encoder, compute_length_offset};
use crate::encoder::orthonormalize_columns;
use crate::format::v1;
use crate::format::v2::mapping::{self, ModalityMapping, ValueKind};
use crate::format::v2::shared::{Normalization, Normalizer, PcaModel};
use crate::format::v2::{self, embedding};

/// One modality of the reference cells, in format 3.
struct MigratedModality {
    encoder: Encoder,
    /// Before normalization.
    scores: Array2<f32>,
    /// With their batch effects, where those were stored.
    uncorrected_scores: Option<Array2<f32>>,
    /// Each cell's total and rare count.
    counts: Vec<[f32; 2]>,
}

impl From<v2::Reference> for EmbeddingModel {
    fn from(v2::Reference { embedding, mapping }: v2::Reference) -> Self {
        let embedding::EmbeddingModel { modalities, mut decoder, reference_cells, projection } = embedding;
        let embedding::ReferenceCells { components: old, batch_offsets, metric, coordinates } =
            reference_cells;
        let (mappings, clusters) =
            mapping.map(|mapping| (mapping.modalities, mapping.clusters)).unwrap_or_default();
        let mut mappings = mappings.into_iter();
        let (mut models, mut blocks, mut offsets) = (Vec::new(), Vec::new(), Vec::new());
        let mut signals = Array2::default(old.present.dim());
        for ((index, modality), columns) in
            modalities.into_iter().enumerate().zip(list_block_columns(&old.widths))
        {
            let embedding::ModalityModel { name, pca, weight, reconstructs_features, readout } = modality;
            let feature_target = reconstructs_features
                .then(|| FeatureTarget { normalizer: pca.normalizer.clone(), scaler: pca.scaler.clone() });
            let (old_scores, present) =
                (old.values.slice(s![.., columns.clone()]), old.present.column(index));
            let MigratedModality { encoder, scores, uncorrected_scores, counts } = match mappings.next() {
                Some(ModalityMapping { encoder: Some(encoder), cells })
                    if !encoder.axis_weights.is_empty() =>
                {
                    migrate_mapping_encoder(pca, encoder, cells, (present, &clusters))
                }
                _ => {
                    let old_offsets =
                        batch_offsets.as_ref().map(|offsets| offsets.slice(s![.., columns.clone()]));
                    migrate_pca(pca, metric.component_scales.slice(s![columns]), old_scores, old_offsets)
                }
            };
            let normalize = |scores: &Array2<f32>| {
                scores / (scores.pow2().sum_axis(Axis(1)) + encoder.length_offset).sqrt().insert_axis(Axis(1))
            };
            let (points, uncorrected_scores) = (normalize(&scores), uncorrected_scores.unwrap_or(scores));
            for ((signal, scores), [total, rare]) in
                signals.column_mut(index).into_iter().zip(uncorrected_scores.rows()).zip(counts)
            {
                *signal = [scores.dot(&scores).sqrt(), total, rare];
            }
            if !reconstructs_features {
                let layer = decoder.heads[index].last_mut().expect("a head ends in a linear layer");
                convert_output_layer(layer, old_scores, points.view(), present);
            }
            offsets.push(normalize(&uncorrected_scores) - &points);
            blocks.push(points);
            models.push(ModalityModel { name, encoder, weight, feature_target, readout });
        }
        let join = |blocks: &[Array2<f32>]| hstack(&Vec::from_iter(blocks.iter().map(|block| block.view())));
        let weights = metric.log_modality_weights.mean_axis(Axis(0)).expect("there are cells").exp();
        let reference_cells = ReferenceCells {
            components: Components {
                values: join(&blocks),
                widths: blocks.iter().map(Array2::ncols).collect(),
                present: old.present,
                imputation_variance: old.imputation_variance,
            },
            batch_offsets: batch_offsets.map(|_| join(&offsets)),
            signals: CellSignals(signals),
            mean_weights: &weights / weights.sum(),
            log_modality_weights: metric.log_modality_weights,
            neighbor_options: metric.neighbor_options,
            relative_spacings: Array1::ones(coordinates.nrows()),
            coordinates,
        };
        // Steps under a layout loss moved no cell to another type, and are left out.
        let v2::layout::ProjectionOptions {
            neighbor_count, bandwidth, step_length, activity_penalty, ..
        } = projection;
        let step_count = if projection.decoder_weight.is_some() { 0 } else { projection.step_count };
        let projection =
            ProjectionOptions { neighbor_count, bandwidth, step_count, step_length, activity_penalty };
        // Earlier formats have a plain vote of the nearest cells.
        let votes = VoteOptions {
            frequency_exponent: 0.0,
            discriminant_weight: 0.0,
            centroid_weight: 0.0,
            query_neighbor_weight: 0.0,
        };
        Self { modalities: models, decoder, reference_cells, projection, votes }
    }
}

fn migrate_pca(
    pca: PcaModel,
    scales: ArrayView1<f32>,
    scores: ArrayView2<f32>,
    offsets: Option<ArrayView2<f32>>,
) -> MigratedModality {
    let mut encoder = Encoder::from(pca);
    encoder.component_scales *= &scales;
    MigratedModality {
        encoder,
        scores: &scores * &scales,
        uncorrected_scores: offsets.map(|offsets| (&scores + &offsets) * scales),
        counts: vec![[0.0; 2]; scores.nrows()],
    }
}

/// A cell that lacks the modality gets the mean scores of its cluster.
fn migrate_mapping_encoder(
    PcaModel { normalizer, features, .. }: PcaModel,
    old: mapping::Encoder,
    mapping::EncodedCells { scores, depths, rare_rates }: mapping::EncodedCells,
    (present, clusters): (ArrayView1<bool>, &[u32]),
) -> MigratedModality {
    let (feature_count, rank) = (normalizer.feature_means.len(), old.axis_weights.len());
    let present_count = present.iter().filter(|&&is_present| is_present).count().max(1) as f32;
    let variances = scores.pow2().sum_axis(Axis(0)) / present_count + 1e-20;
    let component_scales = &old.axis_weights / old.axis_weights.pow2().dot(&variances).sqrt();
    let mut scores = scores * &component_scales;
    let cluster_count = clusters.iter().max().map_or(0, |&last| last as usize + 1);
    let groups = Vec::from_iter(
        clusters
            .iter()
            .zip(present)
            .map(|(&cluster, &is_present)| if is_present { cluster } else { cluster_count as u32 }),
    );
    let (means, _) = average_groups(scores.view(), &groups, cluster_count + 1);
    for (cell, &cluster) in clusters.iter().enumerate().filter(|(cell, _)| !present[*cell]) {
        scores.row_mut(cell).assign(&means.row(cluster as usize));
    }

    let (mut size_factor_mask, mut rare_weights) = (vec![false; feature_count], vec![0.0; feature_count]);
    let (mut feature_means, mut mean_counts) = (normalizer.feature_means, [0.0; 2]);
    for (index, &feature) in features.iter().enumerate() {
        let (feature, weight) = (feature as usize, old.rare_weights[index]);
        mean_counts =
            [mean_counts[0] + feature_means[feature], mean_counts[1] + weight * feature_means[feature]];
        (size_factor_mask[feature], rare_weights[feature], feature_means[feature]) =
            (true, weight, old.center[index]);
    }
    // Format 2 kept sums of log counts. They are rescaled to the mean counts.
    let rare_depths = &depths * &rare_rates;
    let factors = [mean_counts[0] / (depths.sum() + 1e-20), mean_counts[1] / (rare_depths.sum() + 1e-20)];
    let scale_counts =
        |(depth, rare): (&f32, &f32)| [depth * factors[0] * present_count, rare * factors[1] * present_count];
    let normalization = match old.kind {
        ValueKind::CountProfile => Normalization::LogProfile,
        ValueKind::LogCounts => Normalization::Log,
        ValueKind::Identity => Normalization::Identity,
    };
    let encoder = Encoder {
        normalizer: Normalizer { normalization, feature_means, size_factor_mask, ..normalizer },
        scaler: v1::Scaler {
            multiplier: old.scales.to_vec(),
            clip_max: vec![f32::MAX; features.len()],
            center: &old.center * &old.scales,
        },
        features,
        nuisance: orthonormalize_columns(&old.nuisance),
        loadings: old.axes,
        noise_variance: 0.5 * variances.fold(f32::MAX, |min, &variance| variance.min(min)),
        noise_edges: Array1::zeros(rank),
        shrinkage: 1.0,
        variances,
        component_scales,
        length_offset: compute_length_offset(rank),
        rare_weights: if old.kind == ValueKind::CountProfile { rare_weights } else { Vec::new() },
    };
    let counts = depths.iter().zip(&rare_depths).map(scale_counts).collect();
    MigratedModality { encoder, scores, uncorrected_scores: None, counts }
}

/// Composes `layer`, which outputs `old` components, with their least-squares map to the `new` ones. Both are
/// multiplied by the square root of their width.
fn convert_output_layer(
    layer: &mut v1::DenseWeights,
    old: ArrayView2<f32>,
    new: ArrayView2<f32>,
    present: ArrayView1<bool>,
) {
    let cells = Vec::from_iter((0..present.len()).filter(|&cell| present[cell]));
    let [old, new] = [old, new].map(|values| gather_rows(values, &cells) * (values.ncols() as f32).sqrt());
    let inputs = hstack(&[old.view(), Array2::ones((cells.len(), 1)).view()]);
    let [gram, products] =
        [&inputs, &new].map(|right| multiply_matrices(inputs.t(), right.view()).mapv(f64::from));
    let ridge = Array2::<f64>::eye(gram.nrows()) * (1e-4 * cells.len() as f64 + 1e-9);
    let map = solve_positive_definite((gram + ridge).view(), products.view()).mapv(|x| x as f32);
    let (slopes, intercept) = map.view().split_at(Axis(0), old.ncols());
    layer.weights = multiply_matrices(layer.weights.view(), slopes);
    layer.bias = multiply_matrices(layer.bias.view(), slopes) + intercept;
}
