//! The echo state network, with tanh, GRU or LSTM units. Rows have no order, so each row drives its own state,
//! from zero.

use compute::{Activation, GatedCell, random};
use ndarray::Axis;
use rand::RngExt as _;
use rand_distr::StandardNormal;

use super::feature_map::{MAX_PANEL_WIDTH, MAX_UNIT_COUNT, Panel};
use super::recurrence::{Recurrence, count_gates};
use super::*;
use crate::nn::DenseWeights;

/// The spectral radius is the mean growth over this many power iterations, after as many for burn-in.
const POWER_ITERATION_COUNT: usize = 300;

#[derive(Clone, Debug)]
pub struct EsnOptions {
    /// In each layer.
    pub unit_count: usize,
    /// Stacked reservoirs, each driven by the previous one. The readout takes the states of all.
    pub layer_count: usize,
    /// `None` is the plain tanh unit.
    pub cell: Option<GatedCell>,
    /// Of each gate's recurrent matrix.
    pub spectral_radius: f32,
    pub leak: f32,
    pub step_count: usize,
    /// The nonzero entries in each row of the recurrent matrix.
    pub link_count: usize,
    /// The standard deviation of a unit's input projection.
    pub input_scale: f32,
    /// `None` selects it by cross-validation.
    pub lambda: Option<f32>,
}

impl Regressor for EsnOptions {
    const NAME: &str = "esn";
    const HAS_HIDDEN_LAYERS: bool = true;

    fn from_settings(settings: &Settings) -> Result<Self> {
        let cells = [("tanh", None), ("gru", Some(GatedCell::Gru)), ("lstm", Some(GatedCell::Lstm))];
        let default_unit_count = if settings.preset == Preset::PaperProtein { 100 } else { 512 };
        Ok(Self {
            unit_count: settings.get_count("units", 1..=MAX_UNIT_COUNT)?.unwrap_or(default_unit_count),
            layer_count: settings.get_count("reservoirs", 1..=32)?.unwrap_or(1),
            cell: settings.get_choice("reservoir.type", &cells)?.flatten(),
            spectral_radius: settings.get_number("spectral.radius", 0.0..=10.0)?.unwrap_or(0.4),
            leak: settings.get_number("leak", 0.001..=1.0)?.unwrap_or(1.0),
            step_count: settings.get_count("steps", 1..=200)?.unwrap_or(3),
            link_count: settings.get_count("links", 1..=MAX_PANEL_WIDTH)?.unwrap_or(8),
            input_scale: settings
                .get_number("input.scale", 0.001..=1000.0)?
                .unwrap_or(settings.select_by_preset(1.5, 1.0)),
            lambda: Readout::read_lambda(settings)?,
        })
    }

    fn get_grid(&self) -> Vec<Hyperparameter> {
        Readout::get_grid(self.lambda)
    }

    fn estimate_memory(&self, shape: &ProblemShape) -> MemoryEstimate {
        let stacked_count = (self.layer_count - 1) * self.unit_count.min(MAX_PANEL_WIDTH);
        let fan_in = shape.input_count + (stacked_count + 2 * self.layer_count * self.link_count) as f64;
        let weight_count = (count_gates(self.cell) * self.unit_count) as f64 * fan_in;
        let mut estimate =
            Readout::estimate_memory(shape, self.unit_count * self.layer_count, weight_count, self.lambda);
        let projection_width =
            self.cell.map_or(0, GatedCell::gate_count) * self.unit_count * self.layer_count;
        estimate.workspace += shape.row_count.min(readout::BLOCK_ROW_COUNT as f64) * projection_width as f64;
        estimate
    }

    /// A reservoir wider than one panel is block-diagonal, and every block has the requested spectral radius.
    fn fit<B: Backend>(
        &self,
        context: Context<B>,
        data: &TrainingData,
        outputs: &[Output],
        rng: &mut Rng,
    ) -> Result<RegressionModel> {
        // The approximate variance of one unit's state.
        let unit_variance = match self.cell {
            None | Some(GatedCell::Gru) => 0.35,
            Some(GatedCell::Lstm) => 0.08,
        };
        let mut feature_map =
            RandomFeatureMap::new(data, unit_variance * (self.unit_count * self.layer_count) as f32);
        for unit_count in RandomFeatureMap::split_into_panels(self.unit_count) {
            let (width, activation) = (count_gates(self.cell) * unit_count, Activation::Linear);
            for depth in 0..self.layer_count {
                let (source, layer) = if depth == 0 {
                    (0, feature_map.draw_input_layer(rng, data, width, self.input_scale, activation))
                } else {
                    let deviation = self.input_scale / (unit_count as f32).sqrt();
                    let weights = random::draw_normal(rng, (unit_count, width), deviation);
                    (
                        feature_map.panels.len(),
                        DenseWeights { weights, bias: Array2::zeros((1, width)), activation },
                    )
                };
                let recurrence = Some(Recurrence::draw(rng, unit_count, self));
                feature_map.panels.push(Panel { source, layer, recurrence });
            }
        }
        Readout::fit(context, feature_map, data, outputs).map(RegressionModel::Readout)
    }
}

impl Recurrence {
    fn draw(rng: &mut Rng, unit_count: usize, options: &EsnOptions) -> Self {
        let units: Vec<u32> = (0..unit_count as u32).collect();
        let mut links =
            Array2::default((count_gates(options.cell) * unit_count, options.link_count.min(unit_count)));
        for mut row in links.rows_mut() {
            let sources = random::sample_items(rng, &units, row.len());
            (row.iter_mut().zip(sources))
                .for_each(|(link, source)| *link = (source, rng.sample(StandardNormal)));
        }
        for mut gate in links.axis_chunks_iter_mut(Axis(0), unit_count) {
            let scale = options.spectral_radius / estimate_spectral_radius(gate.view());
            gate.map_inplace(|(_, weight)| *weight *= scale);
        }
        Self { links, cell: options.cell, step_count: options.step_count, leak: options.leak }
    }
}

/// Gelfand's formula. Unlike a Rayleigh quotient, it holds when the largest eigenvalues are complex.
fn estimate_spectral_radius(links: ArrayView2<(u32, f32)>) -> f32 {
    let rows = links.as_slice().expect("links are contiguous").chunks(links.ncols());
    let mut vector = vec![1.0f32; links.nrows()];
    let mut log_growth = 0.0;
    for iteration in 0..2 * POWER_ITERATION_COUNT {
        let multiply_row =
            |row: &[(u32, f32)]| row.iter().map(|&(source, weight)| weight * vector[source as usize]).sum();
        vector = rows.clone().map(multiply_row).collect();
        let norm = vector.iter().map(|x| x * x).sum::<f32>().sqrt();
        vector.iter_mut().for_each(|x| *x /= norm);
        if iteration >= POWER_ITERATION_COUNT {
            log_growth += norm.ln() / POWER_ITERATION_COUNT as f32;
        }
    }
    log_growth.exp()
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #![proptest_config(compute::seeded_config!(12))]
        #[test]
        fn each_gate_has_the_requested_spectral_radius(
            unit_count in 1usize..100, spectral_radius in 0.1f32..1.5, is_gated: bool, seed: u64,
        ) {
            let defaults = EsnOptions::from_settings(&Settings::default()).unwrap();
            let options = EsnOptions { spectral_radius, cell: is_gated.then_some(GatedCell::Gru), ..defaults };
            let matrix = Recurrence::draw(&mut random::create_rng(seed, 0), unit_count, &options).to_matrix();
            for first in (0..matrix.nrows()).step_by(unit_count) {
                let mut dense = faer::Mat::<f64>::zeros(unit_count, unit_count);
                for unit in 0..unit_count {
                    matrix.entries(first + unit).for_each(|(source, weight)| dense[(unit, source)] = weight.into());
                }
                let actual = dense.eigenvalues().unwrap().iter().map(|z| z.re.hypot(z.im)).fold(0.0, f64::max);
                assert!((actual / f64::from(spectral_radius) - 1.0).abs() < 0.01, "{actual} != {spectral_radius}");
            }
        }
    }
}
