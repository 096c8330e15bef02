//! A map between peaks and genes that needs no paired cells. A component of the peaks and one of the genes describe the
//! same variation as far as their loadings agree over the genes, once each gene's peaks are summed.

use compute::Result;
use compute::cpu::multiply_matrices;
use compute::random::{create_rng, draw_uniform};
use compute::rows::{gather_rows, scale_columns};
use ndarray::{Array1, Array2, Axis};

use super::linear_map::{CrossSpectrum, LinearMap, convert_to_f32};
use crate::encoder::Encoder;

const PERMUTATION_STREAM: u64 = 0x6c69_6e6b;
const PERMUTATION_COUNT: usize = 24;
/// The loadings must agree better than with permuted genes, by this many standard deviations.
const MIN_Z_SCORE: f64 = 5.0;
/// A direction is shrunk by the root of one half if its singular value is this fraction of the largest under permutation.
const SHRINKAGE_RATIO: f64 = 0.4;
const MIN_SIGNAL_FRACTION: f32 = 0.01;

/// The pairs of a gene and a peak near it, as feature indices of their assays.
pub struct GeneLinks {
    pub genes: Vec<u32>,
    pub peaks: Vec<u32>,
    pub has_query_peaks: bool,
}

impl GeneLinks {
    /// Returns `None` if the loadings agree no better than by chance.
    pub fn fit_map(&self, query: &Encoder, reference: &Encoder) -> Result<Option<LinearMap>> {
        let (query_loadings, reference_loadings) = if self.has_query_peaks {
            self.pair_loadings(query, reference)
        } else {
            let (peak_loadings, gene_loadings) = self.pair_loadings(reference, query);
            (gene_loadings, peak_loadings)
        };
        let gene_count = query_loadings.nrows();
        if gene_count < 2 {
            return Ok(None);
        }
        let compute_spectrum = |genes: &[usize]| {
            let rows = gather_rows(reference_loadings.view(), genes);
            CrossSpectrum::new(multiply_matrices(query_loadings.t(), rows.view()).mapv(f64::from))
        };
        let mut genes = Vec::from_iter(0..gene_count);
        let spectrum = compute_spectrum(&genes)?;
        let (mut null_norms, mut noise_edge) = (Array1::zeros(PERMUTATION_COUNT), 0.0);
        let keys = draw_uniform(&mut create_rng(0, PERMUTATION_STREAM), (PERMUTATION_COUNT, gene_count), 1.0);
        for (norm, keys) in null_norms.iter_mut().zip(keys.rows()) {
            genes.sort_by(|&a, &b| keys[a].total_cmp(&keys[b]));
            let values = compute_spectrum(&genes)?.values;
            *norm = values.dot(&values).sqrt();
            noise_edge += values[0] / PERMUTATION_COUNT as f64;
        }
        let threshold = null_norms.sum() / PERMUTATION_COUNT as f64 + MIN_Z_SCORE * null_norms.std(1.0);
        if spectrum.values.dot(&spectrum.values).sqrt() <= threshold {
            return Ok(None);
        }

        // Both modalities are taken to vary equally along each shared direction, so the map is a rotation between
        // whitened scores. A regression would shrink the fine differences, which coordinates show least well.
        let gains = spectrum.values.mapv(|value| value / value.hypot(SHRINKAGE_RATIO * noise_edge));
        let (rotation, recovery) = spectrum.replace_values(&gains);
        let whitening = compute_signal_weights(query) / compute_deviations(query);
        let deviations = compute_deviations(reference);
        let excesses = spectrum.values.mapv(|value| (1.0 - (noise_edge / value).powi(2)).max(0.0));
        Ok(Some(LinearMap {
            weights: convert_to_f32(rotation) * whitening.insert_axis(Axis(1)) * &deviations,
            recovery: convert_to_f32(recovery) * &deviations / deviations.view().insert_axis(Axis(1)),
            information: (excesses.sum() as f32).max(MIN_SIGNAL_FRACTION),
        }))
    }

    /// Two matrices with a row for each gene that both encoders cover: the loadings of its summed peaks, and its own.
    fn pair_loadings(&self, peak_encoder: &Encoder, gene_encoder: &Encoder) -> (Array2<f32>, Array2<f32>) {
        let mut sums = Array2::<f32>::zeros((gene_encoder.features.len(), peak_encoder.rank()));
        let mut variances = Array1::<f32>::zeros(sums.nrows());
        for (gene, peak) in self.genes.iter().zip(&self.peaks) {
            let rows = (gene_encoder.features.binary_search(gene), peak_encoder.features.binary_search(peak));
            if let (Ok(gene), Ok(peak)) = rows
                && peak_encoder.scaler.multiplier[peak] > 0.0
            {
                let deviation = peak_encoder.scaler.multiplier[peak].recip();
                sums.row_mut(gene).scaled_add(deviation, &peak_encoder.loadings.row(peak));
                variances[gene] += deviation * deviation;
            }
        }
        let linked = Vec::from_iter((0..variances.len()).filter(|&gene| variances[gene] > 0.0));
        sums /= &variances.sqrt().insert_axis(Axis(1));
        let select = |loadings: &Array2<f32>, encoder| {
            scale_columns(
                gather_rows(loadings.view(), &linked).view(),
                compute_signal_weights(encoder).view(),
            )
        };
        (select(&sums, peak_encoder), select(&gene_encoder.loadings, gene_encoder))
    }
}

/// For each component, the root of the fraction of its variance that exceeds noise.
fn compute_signal_weights(encoder: &Encoder) -> Array1<f32> {
    (1.0 - &encoder.noise_edges / &encoder.variances).clamp(MIN_SIGNAL_FRACTION, 1.0).sqrt()
}

/// The standard deviation of each score in the training cells.
fn compute_deviations(encoder: &Encoder) -> Array1<f32> {
    (encoder.variances.sqrt() * &encoder.component_scales).mapv(|deviation| deviation.max(1e-12))
}
