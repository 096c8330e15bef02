//! Fits the encoder of one modality: feature selection, scaling, truncated SVD and the weights of the components.

use std::sync::Arc;

use compute::counts::SparseScaling;
use compute::random::{Rng, draw_normal};
use compute::{Backend, Context, CsrMatrix, Error, Result};
use ml::linalg::compute_deflated_svd;
use ndarray::{Array1, Array2, Zip, s};

use super::model::{ScaledCells, multiply_sparse, sum_counts};
use super::rare_features::compute_rare_weights;
use super::{EncodedCells, Encoder, EncoderOptions, Purpose};
use crate::ablation::{get_weight, is_enabled};
use crate::assay::{LoadedCells, Panels};
use crate::preprocess::{
    FeatureStatistics, Normalization, Normalizer, Scaler, Scaling, select_variable_features,
};

/// The rounds of stochastic expectation-maximization over unmeasured features, where panels differ.
const IMPUTATION_ROUND_COUNT: usize = 6;
/// The variance of the direction at this multiple of the rank is taken to be noise.
const NOISE_INDEX_RATIO: f32 = 4.0 / 3.0;
/// Each component is divided by this power of its variance. Higher values resolve finer types, up to 0.5, which
/// would make the distance between lineages no larger than that within them.
const WHITENING_EXPONENT: f32 = 0.25;
/// A component keeps at least this fraction of its scale.
const MIN_WIENER_WEIGHT: f32 = 0.01;
/// `Encoder::length_offset` is the square of this over the rank. Higher values keep more of a cell's length, which
/// few dimensions need and many do not.
const LENGTH_OFFSET_RANK: f32 = 2.0;

impl Encoder {
    /// Fits on `sample`, whose cells must all have the modality, and encodes every cell of its assay.
    pub fn fit<B: Backend>(
        context: Context<B>,
        sample: Arc<LoadedCells<B>>,
        statistics: &FeatureStatistics,
        options: &EncoderOptions,
        purpose: Purpose,
        rng: &mut Rng,
    ) -> Result<(Self, EncodedCells<B>)> {
        let (backend, assay, cells) = (context.backend, sample.assay, sample.cells.clone());
        let features = match &options.features {
            Some(features) => features.clone(),
            None => select_variable_features(
                &sample,
                statistics,
                options.normalization,
                options.max_feature_count,
            )?,
        };
        context.progress.check()?;
        let (normalization, scaling, nuisance) = options.select_recipe(purpose, features.len());
        let is_profile = normalization == Normalization::LogProfile;
        let normalizer = if is_profile {
            Normalizer::for_profiles(statistics, &features)
        } else {
            Normalizer::from_statistics(&sample, statistics, normalization)?
        };
        let rare_weights = if is_profile && purpose == Purpose::Neighbors {
            compute_rare_weights(statistics, &features)
        } else {
            Vec::new()
        };
        let transform = normalizer.build_transform(&assay.layers, &features, None);
        let (rows, panels) =
            (backend.normalize_counts(&sample.counts, &transform)?, sample.find_panels(&features));
        let counts = sum_counts(&sample, &normalizer, &rare_weights)?;
        // The sampling variance of a profile is inversely proportional to its size.
        let cell_weights = (is_profile && is_enabled("cell_weights"))
            .then(|| backend.download_owned(backend.compute_cell_sizes(&sample.counts, &transform)?))
            .transpose()?;
        drop(sample);
        context.progress.check()?;
        let (scaler, rows) = Scaler::fit_apply(backend, rows, &panels, scaling)?;
        if scaler.multiplier.iter().all(|&multiplier| multiplier == 0.0) {
            return Err(Error::Input("Every feature is constant across its cells.".into()));
        }
        let mut encoder = Self {
            nuisance: nuisance.build_basis(&scaler),
            loadings: Array2::zeros((features.len(), 0)),
            variances: Array1::zeros(0),
            noise_variance: 0.0,
            noise_edges: Array1::zeros(0),
            shrinkage: 1.0,
            component_scales: Array1::zeros(0),
            length_offset: 0.0,
            normalizer,
            features,
            scaler,
            rare_weights,
        };
        let rank = options.rank;
        if panels.is_complete() {
            encoder.fit_loadings(context, &rows, cell_weights.as_ref(), rank, rng)?;
        } else {
            let measured = backend.download_sparse(rows.clone())?;
            for _ in 0..IMPUTATION_ROUND_COUNT {
                let imputed = encoder.impute_unmeasured(backend, (&rows, &measured), &panels, rng)?;
                let imputed = backend.upload_sparse(&Arc::new(imputed))?;
                encoder.fit_loadings(context, &imputed, cell_weights.as_ref(), rank, rng)?;
            }
        }
        encoder.weight_components(purpose, scaling);
        encoder.shrinkage = encoder.estimate_shrinkage(cells.len());
        let encoded =
            encoder.transform_with_sample(context, assay, Some(ScaledCells { cells, rows, counts }))?;
        Ok((encoder, encoded))
    }

    /// Leaves every component's scale at one.
    fn fit_loadings<B: Backend>(
        &mut self,
        context: Context<B>,
        rows: &B::Sparse,
        cell_weights: Option<&Array2<f32>>,
        rank: usize,
        rng: &mut Rng,
    ) -> Result<()> {
        let (backend, (row_count, column_count)) = (context.backend, B::get_sparse_shape(rows));
        // Weighted rows need no centering, because their mean is a nuisance direction.
        let (rows, center) = match cell_weights {
            Some(weights) => (weight_rows(backend, rows, weights)?, Array1::zeros(column_count)),
            None => (rows.clone(), self.scaler.center.clone()),
        };
        let spectrum;
        (self.loadings, spectrum) =
            compute_deflated_svd(context, &rows, center.view(), self.nuisance.view(), rank, rng)?;
        let rank = self.loadings.ncols();
        (self.variances, self.component_scales) = (spectrum.slice(s![..rank]).to_owned(), Array1::ones(rank));
        let noise_edge = *spectrum.get((NOISE_INDEX_RATIO * rank as f32).ceil() as usize).unwrap_or(&0.0);
        self.noise_edges = Array1::from_elem(rank, noise_edge);
        let squares = backend.sum_sparse_columns(&rows)?.into_iter().zip(&self.scaler.center);
        let feature_variances = Array1::from_iter(
            squares.map(|([_, sum], &mean)| (sum / row_count as f64 - f64::from(mean).powi(2)) as f32),
        );
        if self.normalizer.normalization == Normalization::LogProfile && noise_edge > 0.0 {
            // One bursty gene would otherwise make a component, and an island of the cells in which it is detected.
            let own_variances = feature_variances.dot(&self.loadings.pow2());
            let typical = own_variances.fold(f32::MAX, |min, &variance| variance.min(min));
            self.noise_edges.scaled_add(get_weight("single_features", 1.0), &(own_variances - typical));
        }

        // The nuisance is no noise. Where the spectrum is incomplete, nearly all of it is in the mean.
        let free_count = column_count - self.nuisance.ncols();
        let residual_variance = if spectrum.len() >= free_count || noise_edge == 0.0 {
            spectrum.slice(s![rank..]).sum()
        } else {
            feature_variances.sum() - self.variances.sum()
        };
        let noise_variance = residual_variance / free_count.saturating_sub(rank).max(1) as f32;
        self.noise_variance =
            noise_variance.min(self.variances[rank - 1]).max(1e-3 * self.variances[rank - 1]);
        Ok(())
    }

    /// In the spiked covariance model (Lee, Zou and Wright 2010), a component whose true variance exceeds the noise by
    /// `s` has the sample variance `(1 + s)(1 + r / s)`, for `r` features to a cell. New cells' scores on it are
    /// shorter by `s / (s + r)`.
    fn estimate_shrinkage(&self, cell_count: usize) -> f32 {
        let ratio = self.features.len() as f32 / cell_count as f32;
        let noise =
            self.noise_variance * cell_count as f32 / cell_count.saturating_sub(self.rank()).max(1) as f32;
        let factors = self.variances.mapv(|variance| {
            let excess = variance / noise - 1.0 - ratio;
            let spike = 0.5 * (excess + (excess * excess - 4.0 * ratio).max(0.0).sqrt());
            if excess > 2.0 * ratio.sqrt() { spike / (spike + ratio) } else { 0.0 }
        });
        factors.pow2().dot(&self.compute_component_fractions()).sqrt()
    }

    /// For neighbors, each component is shrunk by the fraction of its variance that exceeds noise, and partly
    /// whitened. A regression weights its inputs itself.
    fn weight_components(&mut self, purpose: Purpose, scaling: Scaling) {
        if purpose == Purpose::Neighbors {
            // Standardized features have noise in every direction. Without its level, whitening would amplify it.
            let has_unknown_noise = scaling == Scaling::UnitVariance && self.noise_edges.sum() == 0.0;
            let exponent = if has_unknown_noise { 0.0 } else { get_weight("whitening", WHITENING_EXPONENT) };
            let wiener_weights = (1.0 - &self.noise_edges / &self.variances).clamp(MIN_WIENER_WEIGHT, 1.0);
            self.component_scales = wiener_weights.powf(get_weight("wiener_weights", 0.5))
                * (&self.variances / self.variances[0]).powf(-exponent);
        }
        self.component_scales /= self.component_scales.pow2().dot(&self.variances).sqrt();
        self.length_offset = (LENGTH_OFFSET_RANK / self.rank() as f32).powi(2);
    }

    /// The rows, with unmeasured features drawn from their posterior under the current loadings. The posterior
    /// mean would make them look determined by the measured features, even if no cell has both.
    fn impute_unmeasured<B: Backend>(
        &self,
        backend: &B,
        (device_rows, rows): (&B::Sparse, &CsrMatrix),
        panels: &Panels,
        rng: &mut Rng,
    ) -> Result<CsrMatrix> {
        let mut scores = draw_normal(rng, (rows.nrows(), self.rank()), 1.0) * self.variances.sqrt();
        if self.rank() > 0 {
            let recoveries = Vec::from_iter(
                panels.mask().rows().into_iter().map(|mask| self.compute_recovery_matrix(mask)),
            );
            // A prior draw, less its part that the panel determines, has about the posterior's covariance.
            Zip::from(scores.rows_mut()).and(&panels.panel_of_cell).par_for_each(|mut row, &panel| {
                let determined = row.dot(&recoveries[panel as usize]);
                row -= &determined;
            });
            let products =
                multiply_sparse(backend, device_rows, &backend.upload(self.build_weights(panels))?)?;
            scores += &backend.download_owned(self.convert_products(backend, products, panels)?)?;
        }
        // Each panel's least-squares estimate of a cell's nuisance coefficients extends them to all features.
        let center = &self.scaler.center;
        let build_estimator = |mask: ndarray::ArrayView1<f32>| {
            let measured = (&self.nuisance * &mask.insert_axis(ndarray::Axis(1))).mapv(f64::from);
            let gram = measured.t().dot(&measured) + Array2::<f64>::eye(measured.ncols()) * 1e-6;
            ml::linalg::solve_positive_definite(gram.view(), measured.t()).mapv(|x| x as f32)
        };
        let estimators = Vec::from_iter(panels.mask().rows().into_iter().map(build_estimator));
        let fill_row = |(): &mut (), cell: usize, out: &mut Vec<(u32, f32)>| {
            out.extend(rows.row(cell));
            let panel = panels.panel_of_cell[cell] as usize;
            if panels.measured.row(panel).iter().all(|&is_measured| is_measured) {
                return;
            }
            let mut expected = self.loadings.dot(&scores.row(cell)) + center;
            let mut residuals = -&expected;
            rows.entries(cell).for_each(|(feature, value)| residuals[feature] += value);
            expected += &self.nuisance.dot(&estimators[panel].dot(&residuals));
            let features = (0..).zip(expected).zip(panels.measured.row(panel));
            out.extend(features.filter_map(|(entry, is_measured)| (!is_measured).then_some(entry)));
        };
        Ok(CsrMatrix::build(rows.nrows(), rows.ncols(), || (), fill_row))
    }
}

/// Multiplies each row by the square root of its weight over the mean weight.
fn weight_rows<B: Backend>(backend: &B, rows: &B::Sparse, weights: &Array2<f32>) -> Result<B::Sparse> {
    let mean_weight = weights.iter().map(|&weight| f64::from(weight)).sum::<f64>() / weights.len() as f64;
    let factors = Vec::from_iter(weights.iter().map(|weight| (weight / mean_weight as f32).sqrt()));
    backend.scale_sparse(rows.clone(), SparseScaling::Rows(&factors))
}
