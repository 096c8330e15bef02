//! A modality as the core's assay, and the jobs that inspect its values.

use extendr_api::prelude::*;
use ndarray::ArrayView2;
use neuromdavis_core::assay::{self as core, Assay, CellLocation, Layer, LayerSource, ValidationError};
use neuromdavis_core::encoder::{EncoderOptions, ModalityKind};

use crate::execution::Execution;
use crate::job::run_job;
use crate::main_thread::DiskReader;
use crate::matrix::ProtectedMatrix;
use crate::request::{Indices, Serde};

requests! {
    /// Has either `matrix` or `reader`.
    struct LayerRequest {
        matrix: Option<ProtectedMatrix>,
        reader: Option<DiskReader>,
        feature_of_row: Indices,
        unmeasured: Indices,
    }

    /// The result of `as_core_modality()` in R.
    pub struct Modality {
        feature_count: usize,
        mean_nonzero_count: usize,
        layers: Vec<LayerRequest>,
        layer_of_cell: Indices,
        column_of_cell: Indices,
        pub selected_features: Option<Indices>,
        preprocessing: Serde<EncoderOptions>,
    }

    struct DefaultsRequest {
        kind: Serde<ModalityKind>,
        has_counts: bool,
        feature_count: usize,
        shared_count: usize,
    }

    struct ValidationRequest {
        execution: Execution,
        matrix: ProtectedMatrix,
        allow_unsorted: Option<bool>,
    }

    struct EntriesRequest {
        execution: Execution,
        modality: Modality,
        cells: Indices,
        features: Indices,
    }

    struct DetectionRequest {
        execution: Execution,
        modality: Modality,
        cells: Indices,
        /// The group of each of `cells`, for one grouping after another.
        groups: Indices,
    }
}

impl Modality {
    pub fn as_assay(&self) -> Assay<'_> {
        let layers = self.layers.iter().map(|layer| Layer {
            source: match &layer.matrix {
                Some(matrix) => LayerSource::Memory(matrix.view()),
                None => LayerSource::Disk(layer.reader.as_ref().expect("a layer has a matrix or a reader")),
            },
            feature_of_row: layer.feature_of_row.0.clone(),
            unmeasured: layer.unmeasured.0.clone(),
        });
        let locate =
            |(&layer, &column): (&u32, &u32)| (layer != u32::MAX).then_some(CellLocation { layer, column });
        let columns = self.layer_of_cell.0.iter().zip(&self.column_of_cell.0).map(locate).collect();
        Assay {
            feature_count: self.feature_count,
            layers: layers.collect(),
            columns,
            mean_nonzero_count: self.mean_nonzero_count,
        }
    }

    pub fn get_encoder_options(&self) -> EncoderOptions {
        let features = self.selected_features.as_ref().map(|features| features.0.clone());
        EncoderOptions { features, ..self.preprocessing.0.clone() }
    }
}

#[extendr]
fn get_default_preprocessing(request: Robj) -> List {
    run_job(request, |DefaultsRequest { kind, has_counts, feature_count, shared_count }| {
        let options = EncoderOptions::new(kind.0, has_counts, feature_count, shared_count);
        Ok(extendr_api::serializer::to_robj(&options).expect("options are plain data"))
    })
}

#[extendr]
fn validate_matrix(request: Robj) -> List {
    run_job(request, |ValidationRequest { execution, matrix, allow_unsorted }| {
        let validate =
            if allow_unsorted == Some(true) { core::validate_unsorted_matrix } else { core::validate_matrix };
        let (view, (row_count, column_count)) = (matrix.view(), matrix.shape);
        let result = execution.run_interruptible(|_| Ok(validate(view, row_count, column_count)))?;
        Ok(match result {
            Err(ValidationError::Structure) => list!(error = "structure"),
            Err(ValidationError::Value { row, column }) => {
                list!(error = "value", row = row + 1, column = column + 1)
            }
            Ok(columns) => list!(
                totals = columns.iter().map(|column| column.total).collect_robj(),
                minima = columns.iter().map(|column| column.minimum).collect_robj(),
                maxima = columns.iter().map(|column| column.maximum).collect_robj(),
                nonzero_counts = columns.iter().map(|column| column.nonzero_count as i32).collect_robj(),
                is_fractional = columns.iter().map(|column| column.is_fractional).collect_robj()
            ),
        })
    })
}

/// The nonzero entries as triplets. `cell` is a position in `cells`.
#[extendr]
fn gather_entries(request: Robj) -> List {
    run_job(request, |EntriesRequest { execution, modality, cells, features }| {
        let assay = modality.as_assay();
        let mut is_selected = vec![false; assay.feature_count];
        features.0.iter().for_each(|&feature| is_selected[feature as usize] = true);
        let entries = execution
            .run_interruptible(|progress| core::gather_entries(&assay, &cells.0, &is_selected, progress))?;
        let entry_count = entries.iter().map(Vec::len).sum();
        let (mut cell, mut feature) = (Integers::new(entry_count), Integers::new(entry_count));
        let mut value = Doubles::new(entry_count);
        let triplets =
            entries.iter().zip(1..).flat_map(|(pairs, cell)| pairs.iter().map(move |pair| (cell, pair)));
        for (((cell, feature), value), triplet) in
            cell.iter_mut().zip(&mut *feature).zip(&mut *value).zip(triplets)
        {
            (*cell, *feature, *value) =
                (Rint::from(triplet.0), Rint::from(triplet.1.0 as i32 + 1), triplet.1.1.into());
        }
        Ok(list!(cell = cell, feature = feature, value = value))
    })
}

/// Features x groups, in column-major order.
#[extendr]
fn count_detections(request: Robj) -> List {
    run_job(request, |DetectionRequest { execution, modality, cells, groups }| {
        let (assay, shape) = (modality.as_assay(), (groups.0.len() / cells.0.len(), cells.0.len()));
        let groups = ArrayView2::from_shape(shape, &groups.0).expect("each grouping covers every cell");
        let counts = execution
            .run_interruptible(|progress| core::count_detections(&assay, &cells.0, groups, progress))?;
        Ok(counts.iter().map(|&count| count as i32).collect_robj())
    })
}

extendr_module! {
    mod assay;
    fn get_default_preprocessing;
    fn validate_matrix;
    fn gather_entries;
    fn count_detections;
}
