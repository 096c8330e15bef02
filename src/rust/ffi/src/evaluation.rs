//! Jobs that score results.

use compute::{Progress, Result};
use extendr_api::prelude::*;
use ml::metrics::{self, Protocol, Score};
use ndarray::{Array2, ArrayView2};
use neuromdavis_core::evaluation;

use crate::assay::Modality;
use crate::convert::to_r_matrix;
use crate::execution::Execution;
use crate::job::run_job;
use crate::request::{Indices, Serde};

requests! {
    struct ClassRequest {
        execution: Execution,
        points: Array2<f32>,
        classes: Indices,
        protocol: Serde<Protocol>,
    }

    struct StructureRequest {
        execution: Execution,
        points: Array2<f32>,
        space: Array2<f32>,
        labels: Indices,
    }

    struct BatchAccuracyRequest {
        execution: Execution,
        points: Array2<f32>,
        labels: Indices,
        batches: Indices,
    }

    struct SpaceRequest {
        execution: Execution,
        modalities: Vec<Modality>,
    }

    struct MeasuredValuesRequest {
        execution: Execution,
        modality: Modality,
        cells: Indices,
        features: Indices,
    }
}

type Scorer = fn(ArrayView2<f32>, &[u32], &Protocol, u64, &Progress) -> Result<Vec<Score>>;

fn score_splits(
    ClassRequest { execution, points, classes, protocol }: ClassRequest,
    scorer: Scorer,
) -> Result<List> {
    let seed = execution.seed();
    let scores = execution
        .run_interruptible(|progress| scorer(points.view(), &classes.0, &protocol.0, seed, progress))?;
    Ok(list!(
        task = scores.iter().map(|score| score.task).collect_robj(),
        score = scores.iter().map(|score| score.name).collect_robj(),
        setting = scores.iter().map(|score| score.setting as i32).collect_robj(),
        split = scores.iter().map(|score| score.split as i32 + 1).collect_robj(),
        value = scores.iter().map(|score| score.value).collect_robj()
    ))
}

#[extendr]
fn score_labels(request: Robj) -> List {
    run_job(request, |request| score_splits(request, metrics::score_labels))
}

#[extendr]
fn score_condition(request: Robj) -> List {
    run_job(request, |request| score_splits(request, metrics::score_condition))
}

#[extendr]
fn score_structure(request: Robj) -> List {
    run_job(request, |StructureRequest { execution, points, space, labels }| {
        let (points, space, seed) = (points.view(), space.view(), execution.seed());
        let value = execution.run_interruptible(|progress| {
            let mut values = vec![
                metrics::score_local_structure(points, space, progress)?,
                metrics::score_global_structure(points, space, seed),
            ];
            values.extend(evaluation::compute_continuity(points, space, &labels.0, progress)?);
            Ok(values)
        })?;
        let score = ["local", "global", "continuity"].into_iter().take(value.len()).collect_robj();
        Ok(list!(task = "structure", score = score, value = value))
    })
}

#[extendr]
fn score_batch_accuracy(request: Robj) -> List {
    run_job(request, |BatchAccuracyRequest { execution, points, labels, batches }| {
        let value = execution.run_interruptible(|progress| {
            evaluation::compute_cross_batch_accuracy(points.view(), &labels.0, &batches.0, progress)
        })?;
        Ok(list!(task = "batch", score = "accuracy", value = Vec::from_iter(value)))
    })
}

#[extendr]
fn score_mixing(request: Robj) -> List {
    run_job(request, |ClassRequest { execution, points, classes, .. }| {
        let value = execution
            .run_interruptible(|progress| metrics::score_batch_mixing(points.view(), &classes.0, progress))?;
        Ok(list!(task = "batch", score = "mixing", value = value))
    })
}

#[extendr]
fn compute_joint_space(request: Robj) -> List {
    run_job(request, |SpaceRequest { execution, modalities }| {
        let inputs: Vec<_> =
            modalities.iter().map(|modality| (modality.as_assay(), modality.get_encoder_options())).collect();
        let seed = execution.seed();
        Ok(to_r_matrix(
            execution
                .run_interruptible(|progress| evaluation::compute_joint_space(&inputs, seed, progress))?
                .view(),
        ))
    })
}

#[extendr]
fn read_measured_values(request: Robj) -> List {
    run_job(request, |MeasuredValuesRequest { execution, modality, cells, features }| {
        let (assay, normalization, seed) =
            (modality.as_assay(), modality.get_encoder_options().normalization, execution.seed());
        let values = execution.run_interruptible(|_| {
            evaluation::read_measured_values(&assay, normalization, &cells.0, &features.0, seed)
        })?;
        Ok(to_r_matrix(values.view()))
    })
}

extendr_module! {
    mod evaluation;
    fn score_labels;
    fn score_condition;
    fn score_structure;
    fn score_mixing;
    fn score_batch_accuracy;
    fn compute_joint_space;
    fn read_measured_values;
}
