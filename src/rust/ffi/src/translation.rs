//! Jobs that map a modality that the reference lacks.

use extendr_api::prelude::*;
use ml::device::Workload;
use ndarray::Array2;
use neuromdavis_core::embedding::EmbeddingModel;
use neuromdavis_core::format;
use neuromdavis_core::mapping::{Bridge, GeneLinks, Query, QueryResult, Translation, map_translated_query};

use crate::assay::Modality;
use crate::convert::{to_r_doubles, to_r_indices};
use crate::execution::{Execution, run_on_device};
use crate::job::run_job;
use crate::request::{Indices, ModelState};

requests! {
    struct BridgeFitRequest {
        execution: Execution,
        modality: Modality,
        cells: Indices,
        targets: Array2<f32>,
    }

    struct BridgeRequest {
        state: ModelState,
        modality: Modality,
    }

    struct LinkRequest {
        genes: Indices,
        peaks: Indices,
        has_query_peaks: bool,
    }

    /// See `Translation`.
    pub struct TranslationRequest {
        target: Indices,
        own: Option<Modality>,
        bridge: Option<BridgeRequest>,
        links: Option<LinkRequest>,
    }
}

impl TranslationRequest {
    /// Also returns the weights of the annotation and of the bridge.
    pub fn map_query(
        self,
        execution: &Execution,
        reference: &EmbeddingModel,
        query: &Query,
    ) -> compute::Result<(QueryResult, Robj)> {
        let bridge =
            self.bridge.as_ref().map(|bridge| format::decode_bridge(bridge.state.as_bytes())).transpose()?;
        let translation = Translation {
            modality: self.target.0[0] as usize,
            own: self.own.as_ref().map(|modality| (modality.as_assay(), modality.get_encoder_options())),
            bridge: bridge.as_ref().zip(self.bridge.as_ref().map(|bridge| bridge.modality.as_assay())),
            links: self.links.map(|LinkRequest { genes, peaks, has_query_peaks }| GeneLinks {
                genes: genes.0,
                peaks: peaks.0,
                has_query_peaks,
            }),
            seed: execution.seed(),
        };
        let workload = Workload::Applying { cell_count: translation.cell_count() };
        let (result, weights) = run_on_device!(execution, workload, |context| map_translated_query(
            context,
            reference,
            query,
            &translation
        ))?;
        Ok((result, to_r_doubles(&[weights.annotation, weights.bridge])))
    }
}

/// `NULL` if the modalities are not correlated.
#[extendr]
fn fit_bridge(request: Robj) -> List {
    run_job(request, |BridgeFitRequest { execution, modality, cells, targets }| {
        let (assay, options, seed) = (modality.as_assay(), modality.get_encoder_options(), execution.seed());
        let workload = Workload::Applying { cell_count: assay.columns.len() };
        let pairs = (&cells.0[..], targets.view());
        let bridge = run_on_device!(execution, workload, |context| Bridge::fit(
            context,
            (&assay, &options),
            pairs,
            seed
        ))?;
        Ok(bridge.map_or(r!(NULL), |bridge| {
            let fitted = list!(
                used = to_r_indices(&bridge.encoder.features),
                signal = to_r_doubles(&bridge.encoder.compute_variance_fractions()),
                rank = bridge.encoder.rank() as i32
            );
            list!(fitted = fitted, state = Raw::from_bytes(&format::encode_bridge(bridge))).into()
        }))
    })
}

extendr_module! {
    mod translation;
    fn fit_bridge;
}
