//! Feature attribution by expected gradients, for any regressor.
//!
//! Gradients with respect to a regressor's inputs are estimated by regressing central differences on random
//! perturbations, at points between the explained cells and random prototypes. Those inputs are linear in the
//! scaled features, so the chain rule gives one slope for each pair of an input feature and a target feature.

use compute::cpu::multiply_matrices;
use compute::random::{self, Rng};
use compute::{Backend, Context, Result};
use ml::linalg::solve_positive_definite;
use ndarray::{Array1, Array2, ArrayView2, Axis, s};
use rand::RngExt as _;
use rand::distr::weighted::WeightedIndex;

use super::inputs::Inputs;
use super::model::{Head, Model};
use super::{stream, take_evenly};
use crate::assay::Assay;
use crate::encoder::Encoder;

/// The standard deviation of a perturbation, where the components have a total variance of one.
const PERTURBATION_DEVIATION: f32 = 0.1;
const MIN_POINT_COUNT: usize = 2048;
const POINTS_PER_INPUT: usize = 8;
/// A group's slopes come from at most this many of its cells.
const MAX_GROUP_CELL_COUNT: usize = 2048;

pub struct CellGroups<'a> {
    pub assays: &'a [Assay<'a>],
    /// The sorted cells of each group.
    pub groups: Vec<Vec<u32>>,
}

/// For one group of cells and one input modality. Rows are the features of the modality's `Encoder`.
pub struct Attribution {
    /// Features x targets: the mean change in the prediction per unit of the scaled feature.
    pub slopes: Array2<f32>,
    /// Each scaled feature's mean difference from its training mean.
    pub mean_differences: Array1<f32>,
    /// The root mean square of that difference.
    pub deviations: Array1<f32>,
}

/// By group, then by modality. Without `cells`, the training cells are the only group.
pub fn explain_predictions<B: Backend>(
    context: Context<B>,
    model: &Model,
    features: &[u32],
    cells: Option<&CellGroups>,
    seed: u64,
) -> Result<Vec<Vec<Attribution>>> {
    let Some(CellGroups { assays, groups }) = cells else {
        let moments = model
            .feature_deviations
            .iter()
            .map(|deviations| (Array1::zeros(deviations.len()), deviations.clone()));
        return Ok(vec![explain_group(context, model, features, None, moments.collect(), seed)?]);
    };
    let inputs = Inputs::transform(context, assays, &model.encoders)?;
    let explain = |cells: &Vec<u32>| {
        let moments = (0..assays.len()).map(|modality| compute_moments(context, &inputs, modality, cells));
        explain_group(context, model, features, Some((&inputs, cells)), moments.collect::<Result<_>>()?, seed)
    };
    groups.iter().map(explain).collect()
}

/// The mean and the root mean square of each scaled feature's difference from its training mean.
fn compute_moments<B>(
    context: Context<B>,
    inputs: &Inputs,
    modality: usize,
    cells: &[u32],
) -> Result<(Array1<f32>, Array1<f32>)> {
    let (assay, encoder) = &inputs.modalities[modality];
    let [mut sums, mut squares, mut counts] = [(); 3].map(|()| Array1::<f64>::zeros(encoder.features.len()));
    for cells in cells.chunks(assay.block_size()) {
        context.progress.check()?;
        let values = encoder.scale_features(&assay.load(cells)?);
        counts += &Array1::from(values.panels.count_cells_per_feature());
        for (feature, [sum, square]) in values.rows.sum_columns(|_, x| [x, x * x]).into_iter().enumerate() {
            (sums[feature], squares[feature]) = (sums[feature] + sum, squares[feature] + square);
        }
    }
    let (center, divisors) = (encoder.scaler.center.mapv(f64::from), counts.mapv(|count| count.max(1.0)));
    let mean_squares = (squares - 2.0 * &center * &sums + center.pow2() * &counts) / &divisors;
    Ok((
        ((sums - center * counts) / divisors).mapv(|x| x as f32),
        mean_squares.mapv(|x| x.max(0.0).sqrt() as f32),
    ))
}

fn explain_group<B: Backend>(
    context: Context<B>,
    model: &Model,
    features: &[u32],
    group: Option<(&Inputs, &[u32])>,
    moments: Vec<(Array1<f32>, Array1<f32>)>,
    seed: u64,
) -> Result<Vec<Attribution>> {
    let mut slopes = Vec::from_iter(
        model.encoders.iter().map(|encoder| Array2::zeros((encoder.features.len(), features.len()))),
    );
    let mut by_component = Array2::zeros((model.encoders.iter().map(Encoder::rank).sum(), features.len()));
    for heads in
        model.list_panels().filter(|heads| features.iter().any(|feature| heads[0].features.contains(feature)))
    {
        // The panel's first head that some of the cells have the inputs for.
        let select_cells = |head: &Head| {
            group.map(|(inputs, cells)| {
                Vec::from_iter(cells.iter().copied().filter(|&cell| inputs.has_all(cell, &head.modalities)))
            })
        };
        let Some(head) = heads.iter().find(|head| select_cells(head).is_none_or(|cells| !cells.is_empty()))
        else {
            continue;
        };
        let encode = |((inputs, _), cells): ((&Inputs, _), Vec<u32>)| {
            head.select_inputs(context.progress, inputs, &take_evenly(&cells, MAX_GROUP_CELL_COUNT))
        };
        let encoded = group.zip(select_cells(head)).map(encode).transpose()?;
        let prototypes = &head.prototypes;
        let (fractions, rng) =
            (&prototypes.smoother.fractions, &mut random::create_rng(seed, stream::ATTRIBUTION));
        for (index, member) in head.members.iter().enumerate() {
            // Target components x requested features.
            let mut loadings = Array2::zeros((member.basis.rank(), features.len()));
            for (feature, mut column) in features.iter().zip(loadings.columns_mut()) {
                head.features
                    .binary_search(feature)
                    .into_iter()
                    .for_each(|row| column.assign(&member.basis.axes.row(row)));
            }
            let predict =
                |inputs: ArrayView2<f32>| member.predict(context, inputs, &Array1::ones(inputs.nrows()));
            let cells = encoded.as_ref().map(|encoded| &encoded.inputs[index]);
            let gradient =
                estimate_gradient(predict, cells, &member.prototype_inputs, fractions, rng)?.dot(&loadings);
            for (&(column, scale), gradient) in member.selector.components.iter().zip(gradient.rows()) {
                by_component.row_mut(column).scaled_add(scale, &gradient);
            }
            for (modality, slopes) in slopes.iter_mut().enumerate() {
                for (column, marker) in member.selector.get_markers(modality) {
                    slopes.row_mut(marker.feature).scaled_add(marker.scale, &gradient.row(column));
                }
            }
            if index + 1 == head.members.len() {
                let factors = &prototypes.shrinkage_factors * prototypes.weight.tuned;
                let predict = |profiles: ArrayView2<f32>| {
                    Ok(prototypes.smoother.predict(profiles, context.progress)?.0 * &factors)
                };
                let cells = encoded.as_ref().map(|encoded| &encoded.profiles);
                let gradient =
                    estimate_gradient(predict, cells, &prototypes.profiles, fractions, rng)?.dot(&loadings);
                by_component += &prototypes.projection.dot(&gradient);
            }
        }
    }
    let mut start = 0;
    for (encoder, slopes) in model.encoders.iter().zip(&mut slopes) {
        let scales = encoder.component_scales.view().insert_axis(Axis(1));
        let gradient = &by_component.slice(s![start..start + encoder.rank(), ..]) * &scales;
        *slopes += &multiply_matrices(encoder.loadings.view(), gradient.view());
        start += encoder.rank();
    }
    let combine =
        |(slopes, (mean_differences, deviations))| Attribution { slopes, mean_differences, deviations };
    Ok(slopes.into_iter().zip(moments).map(combine).collect())
}

/// Inputs x outputs: the mean gradient of `predict` on the lines from `cells`, or prototypes, to prototypes.
fn estimate_gradient(
    predict: impl Fn(ArrayView2<f32>) -> Result<Array2<f32>>,
    cells: Option<&Array2<f32>>,
    prototypes: &Array2<f32>,
    fractions: &Array1<f32>,
    rng: &mut Rng,
) -> Result<Array2<f32>> {
    let shape = (MIN_POINT_COUNT.max(POINTS_PER_INPUT * prototypes.ncols()), prototypes.ncols());
    let (mut points, distribution) =
        (Array2::zeros(shape), WeightedIndex::new(fractions).expect("fractions are positive"));
    for (index, mut point) in points.axis_iter_mut(Axis(0)).enumerate() {
        let start = cells.map_or_else(
            || prototypes.row(rng.sample(&distribution)),
            |cells| cells.row(index % cells.nrows()),
        );
        let position: f32 = rng.random();
        point.scaled_add(position, &start);
        point.scaled_add(1.0 - position, &prototypes.row(rng.sample(&distribution)));
    }
    let steps = random::draw_normal(rng, shape, PERTURBATION_DEVIATION);
    let differences = (predict((&points + &steps).view())? - predict((&points - &steps).view())?) / 2.0;
    let [gram, products] =
        [&steps, &differences].map(|right| multiply_matrices(steps.t(), right.view()).mapv(f64::from));
    Ok(solve_positive_definite(gram.view(), products.view()).mapv(|x| x as f32))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_estimated_gradient_of_a_quadratic_is_its_mean_gradient() {
        let (prototypes, fractions) = (ndarray::array![[0.0, 1.0], [2.0, 1.0]], ndarray::array![0.25, 0.75]);
        let rng = &mut random::create_rng(1, 0);
        let actual = estimate_gradient(|x| Ok(x.pow2()), None, &prototypes, &fractions, rng).unwrap();
        assert!((actual - ndarray::array![[3.0, 0.0], [0.0, 2.0]]).abs().iter().all(|&error| error < 0.1));
    }
}
