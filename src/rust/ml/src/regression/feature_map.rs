//! Fixed random features, computed in panels of columns for one block of rows at a time.

use std::sync::Arc;

use compute::random::{self, Rng};
use compute::rows::{build_rows, copy_row};
use compute::{Activation, Backend, DeviceMatrix, Result};
use ndarray::{Array2, ArrayView2, s};

use super::TrainingData;
use super::recurrence::Recurrence;
use crate::nn::DenseWeights;

pub(super) const MAX_UNIT_COUNT: usize = 65_536;
pub(super) const MAX_PANEL_WIDTH: usize = 512;
const SKIP_SCALE: f32 = 0.3;

#[derive(Clone, Debug)]
pub struct Panel {
    /// The index of the earlier panel that feeds this one. Panel zero holds the inputs.
    pub source: usize,
    pub layer: DenseWeights,
    pub recurrence: Option<Recurrence>,
}

/// The columns of a readout: the inputs with an intercept, then the hidden panels.
#[derive(Clone, Debug)]
pub struct RandomFeatureMap {
    pub input_count: usize,
    /// The approximate total variance of the columns. Ridge penalties are multiples of it.
    pub variance: f32,
    /// The scale of the skip connection from the inputs to the readout, relative to `sqrt(variance)`.
    pub skip_scale: f32,
    pub panels: Vec<Panel>,
}

impl RandomFeatureMap {
    /// A map with no hidden panels.
    pub(super) fn new(data: &TrainingData, variance: f32) -> Self {
        Self { input_count: data.inputs.ncols(), variance, skip_scale: SKIP_SCALE, panels: Vec::new() }
    }

    /// Nearly equal widths that sum to `unit_count`.
    pub(super) fn split_into_panels(unit_count: usize) -> impl Iterator<Item = usize> {
        let panel_count = unit_count.div_ceil(MAX_PANEL_WIDTH);
        let get_start =
            move |panel: usize| (panel * unit_count / panel_count).next_multiple_of(16).min(unit_count);
        (0..panel_count).map(move |panel| get_start(panel + 1) - get_start(panel))
    }

    /// A layer on the components in panel zero, whose weighted sums and biases have standard deviation `scale`.
    pub(super) fn draw_input_layer(
        &self,
        rng: &mut Rng,
        data: &TrainingData,
        width: usize,
        scale: f32,
        activation: Activation,
    ) -> DenseWeights {
        let mut weights = Array2::zeros((self.input_count + 1, width));
        let bias = random::draw_normal(rng, (1, width), scale);
        let drawn = random::draw_normal(rng, (data.component_count, width), scale / self.get_input_scale());
        weights.slice_mut(s![..data.component_count, ..]).assign(&drawn);
        DenseWeights { weights, bias, activation }
    }

    pub(super) fn get_widths(&self) -> Vec<usize> {
        let get_width =
            |panel: &Panel| panel.recurrence.as_ref().map_or(panel.layer.bias.len(), Recurrence::unit_count);
        [self.input_count + 1].into_iter().chain(self.panels.iter().map(get_width)).collect()
    }

    fn get_input_scale(&self) -> f32 {
        self.skip_scale * self.variance.sqrt()
    }
}

struct DevicePanel<B: Backend> {
    weights: B::Matrix,
    bias: B::Matrix,
    recurrent: Option<B::Sparse>,
    /// The input projections of a gated reservoir, which are wider than its states.
    projections: Option<B::Matrix>,
}

/// A feature map on a device, with a workspace for one block of rows.
pub(super) struct DeviceFeatureMap<'a, B: Backend> {
    host: &'a RandomFeatureMap,
    panels: Vec<DevicePanel<B>>,
    outputs: Vec<B::Matrix>,
}

impl<'a, B: Backend> DeviceFeatureMap<'a, B> {
    pub fn new(backend: &B, host: &'a RandomFeatureMap, max_row_count: usize) -> Result<Self> {
        let upload_panel = |Panel { layer, recurrence, .. }: &Panel| {
            let upload_links =
                |recurrence: &Recurrence| backend.upload_sparse(&Arc::new(recurrence.to_matrix()));
            let cell = recurrence.as_ref().and_then(|recurrence| recurrence.cell);
            Ok(DevicePanel {
                weights: backend.upload(layer.weights.view())?,
                bias: backend.upload(layer.bias.view())?,
                recurrent: recurrence.as_ref().map(upload_links).transpose()?,
                projections: cell.map(|_| backend.zeros(max_row_count, layer.bias.len())).transpose()?,
            })
        };
        let outputs = host.get_widths().into_iter().map(|width| backend.zeros(max_row_count, width));
        let panels = host.panels.iter().map(upload_panel).collect::<Result<_>>()?;
        Ok(Self { host, panels, outputs: outputs.collect::<Result<_>>()? })
    }

    /// The features of a block of rows, by panel.
    pub fn transform(&mut self, backend: &B, inputs: ArrayView2<f32>) -> Result<&[B::Matrix]> {
        let (row_count, input_count) = inputs.dim();
        let (scale, intercept) = (self.host.get_input_scale(), self.host.variance.sqrt());
        self.outputs[0] = backend.upload(build_rows((row_count, input_count + 1), |row, out| {
            copy_row(&mut out[..input_count], inputs, row);
            out.iter_mut().for_each(|x| *x *= scale);
            out[input_count] = intercept;
        }))?;
        for (index, (panel, device)) in self.host.panels.iter().zip(&mut self.panels).enumerate() {
            let (earlier, later) = self.outputs.split_at_mut(index + 1);
            let out = &mut later[0];
            out.set_nrows(row_count);
            let sums = device.projections.as_mut().unwrap_or(out);
            sums.set_nrows(row_count);
            backend.linear_forward(
                sums,
                &earlier[panel.source],
                &device.weights,
                &device.bias,
                panel.layer.activation,
            );
            if let (Some(Recurrence { cell, step_count, leak, .. }), Some(recurrent)) =
                (&panel.recurrence, &device.recurrent)
            {
                match cell.zip(device.projections.as_ref()) {
                    Some((cell, projections)) => {
                        backend.update_gated_states(out, projections, recurrent, cell, *step_count, *leak)
                    }
                    None => backend.update_reservoir_states(out, recurrent, *step_count, *leak),
                }
            }
        }
        Ok(&self.outputs)
    }
}
