//! Migrates a predictor. Format 2's smoother read the features through axes of its own. Their parts outside the
//! components become further components, so that its inputs are unchanged.

use compute::cpu::multiply_matrices;
use ndarray::{Array1, Array2, Axis, array, concatenate, s};

use super::encoder::Encoder;
use super::prediction::{Head, Predictor, Prototypes};
use crate::encoder::orthonormalize_columns;
use crate::format::v2::prediction::{self as v2, BlendWeight, DistanceGate, PrototypeSmoother};

impl From<v2::Predictor> for Predictor {
    fn from(v2::Predictor { pca_models, mut feature_deviations, heads }: v2::Predictor) -> Self {
        let mut encoders = Vec::from_iter(pca_models.into_iter().map(Encoder::from));
        if feature_deviations.is_empty() {
            let estimate = |encoder: &Encoder| {
                (encoder.loadings.pow2().dot(&encoder.variances) + encoder.noise_variance).sqrt()
            };
            feature_deviations = encoders.iter().map(estimate).collect();
        }
        // The new index of each of the old components, and the first component of each modality.
        let (mut columns, mut starts) = (Vec::new(), vec![0]);
        for (modality, encoder) in encoders.iter_mut().enumerate() {
            columns.extend(starts[modality]..starts[modality] + encoder.variances.len());
            let blocks =
                heads.iter().flat_map(|head| &head.prototypes).flat_map(|prototypes| &prototypes.axes.blocks);
            blocks.filter(|block| block.0 == modality).for_each(|(_, axes)| extend_loadings(encoder, axes));
            starts.push(starts[modality] + encoder.variances.len());
        }
        let migrate_head = |v2::Head { features, modalities, mut members, prototypes, calibration }| {
            let selected = members.iter_mut().flat_map(|member| &mut member.selector.components);
            selected.for_each(|(column, _)| *column = columns[*column]);
            let prototypes = match prototypes {
                Some(prototypes) => migrate_prototypes(prototypes, &encoders, &starts),
                None => create_inert_prototypes(&mut members, starts[encoders.len()]),
            };
            Head { features, modalities, members, prototypes, calibration }
        };
        Self { heads: heads.into_iter().map(migrate_head).collect(), encoders, feature_deviations }
    }
}

/// Appends components, with the variance of noise, until the loadings span `axes`.
fn extend_loadings(encoder: &mut Encoder, axes: &Array2<f32>) {
    let rank = encoder.variances.len();
    let basis = orthonormalize_columns(&concatenate![Axis(1), encoder.loadings, *axes]);
    let added = basis.slice(s![.., rank.min(basis.ncols())..]);
    let extend = |values: &Array1<f32>, value: f32| {
        concatenate![Axis(0), *values, Array1::from_elem(added.ncols(), value)]
    };
    encoder.variances = extend(&encoder.variances, 2.0 * encoder.noise_variance);
    encoder.noise_edges = extend(&encoder.noise_edges, 0.0);
    encoder.component_scales = extend(&encoder.component_scales, encoder.component_scales[0]);
    encoder.loadings = compute::rows::hstack(&[encoder.loadings.view(), added]);
}

fn migrate_prototypes(prototypes: v2::Prototypes, encoders: &[Encoder], starts: &[usize]) -> Prototypes {
    let v2::Prototypes { axes, profiles, smoother, shrinkage_factors, weight, gate } = prototypes;
    let (mut projection, mut column) = (Array2::zeros((starts[encoders.len()], profiles.ncols())), 0);
    for (modality, axes) in axes.blocks {
        let encoder = &encoders[modality];
        let block = multiply_matrices(encoder.loadings.t(), axes.view()) / encoder.component_scales[0];
        projection
            .slice_mut(s![starts[modality]..starts[modality + 1], column..column + axes.ncols()])
            .assign(&block);
        column += axes.ncols();
    }
    Prototypes { projection, profiles, smoother, shrinkage_factors, weight, gate }
}

/// Format 1 has no smoother. It gets one with no weight, whose only prototype is the mean cell, and which reports no
/// distances.
fn create_inert_prototypes(members: &mut [v2::Member], component_count: usize) -> Prototypes {
    for member in members.iter_mut() {
        let input_count = member.selector.components.len() + member.selector.features.len();
        member.prototype_inputs = Array2::zeros((1, input_count));
    }
    let rank = members.last().map_or(0, |member| member.basis.axes.ncols());
    Prototypes {
        projection: Array2::zeros((component_count, 1)),
        profiles: Array2::zeros((1, 1)),
        smoother: PrototypeSmoother {
            centroids: array![[0.0, 1.0]],
            fractions: array![1.0],
            relative_bandwidth: 1.0,
            targets: Array2::zeros((1, rank)),
        },
        shrinkage_factors: Array1::zeros(rank),
        weight: BlendWeight { tuned: 0.0, fallback: 0.0 },
        gate: DistanceGate { median_distance: f32::NAN, threshold: 1.0, exponent: 1.0 },
    }
}
