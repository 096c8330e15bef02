//! The design of an experiment, from `as_core_design()` in R, and the report of its correction.

use extendr_api::prelude::*;
use ndarray::Array2;
use neuromdavis_core::integrate::{BatchReport, Design};

use crate::convert::{to_r_doubles, to_r_indices};
use crate::request::{FromR, Indices, ParseResult};

requests! {
    struct DesignRequest {
        batches: Vec<Indices>,
        conditions: Option<Indices>,
        covariates: Option<Array2<f32>>,
    }
}

impl FromR for Design {
    fn from_r(value: Robj) -> ParseResult<Self> {
        let DesignRequest { batches, conditions, covariates } = DesignRequest::from_r(value)?;
        let batches = batches.into_iter().map(|levels| levels.0).collect();
        Ok(Self { batches, conditions: conditions.map(|levels| levels.0), covariates, ..Self::default() })
    }
}

pub fn to_r_batch_report(BatchReport { levels, condition }: &BatchReport) -> List {
    list!(
        shared = to_r_doubles(levels.iter().map(|level| &level.shared_fraction)),
        moved = to_r_doubles(levels.iter().map(|level| &level.displacement)),
        set = to_r_indices(&Vec::from_iter(levels.iter().map(|level| level.component))),
        replicates = to_r_doubles(&condition.map(|condition| condition.replicate_count as f32)),
        retained = to_r_doubles(&condition.map(|condition| condition.retained_fraction))
    )
}
