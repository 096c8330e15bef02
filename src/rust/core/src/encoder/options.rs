//! The defaults of each kind of modality.

use serde::{Deserialize, Serialize};

use super::nuisance::Nuisance;
use crate::preprocess::{Normalization, Scaling};

/// With fewer antibodies, their mean is mostly the cell's type, and is not removed.
const MIN_CLR_FEATURE_COUNT: usize = 8;
/// Normalized genes or peaks have a mean profile to project out only if there are this many.
const MIN_PROFILE_FEATURE_COUNT: usize = 256;
const VARIABLE_FEATURE_COUNT: usize = 2000;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ModalityKind {
    Rna,
    Atac,
    Adt,
    Reduction,
    Other,
}

/// What the components are for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    /// Comparing cells with each other, and queries with them.
    Neighbors,
    Regression,
    /// Plain PCA of the normalized values, which keeps their dependence on depth.
    PlainPca,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EncoderOptions {
    pub kind: ModalityKind,
    /// The scale on which the modality's values are decoded and predicted.
    pub normalization: Normalization,
    /// The features to use, or `None` for the `max_feature_count` most variable.
    #[serde(skip)]
    pub features: Option<Vec<u32>>,
    pub max_feature_count: usize,
    pub rank: usize,
}

impl EncoderOptions {
    /// `shared_count` of the `feature_count` features are measured in every cell.
    pub fn new(kind: ModalityKind, has_counts: bool, feature_count: usize, shared_count: usize) -> Self {
        use ModalityKind::*;
        let normalization = match kind {
            Rna if has_counts => Normalization::LogNormalize,
            Atac if has_counts => Normalization::TfIdf,
            Adt if has_counts && shared_count >= MIN_CLR_FEATURE_COUNT => Normalization::Clr,
            Adt if has_counts => Normalization::Log,
            _ => Normalization::Identity,
        };
        let (max_feature_count, rank) = match kind {
            Rna | Other => (VARIABLE_FEATURE_COUNT, 30),
            Atac => (feature_count, 30),
            Adt => (feature_count, 18),
            Reduction => (feature_count, feature_count),
        };
        Self { kind, normalization, features: None, max_feature_count, rank }
    }

    /// The scaling under which the paper's preset reconstructs normalized values.
    pub fn get_conventional_scaling(&self) -> Scaling {
        match self.kind {
            ModalityKind::Atac | ModalityKind::Reduction => Scaling::CenterOnly,
            _ => Scaling::UnitVariance,
        }
    }

    /// How an encoder of `selected_count` features reads them.
    pub(super) fn select_recipe(
        &self,
        purpose: Purpose,
        selected_count: usize,
    ) -> (Normalization, Scaling, Nuisance) {
        use ModalityKind::*;
        use Normalization::*;
        let scaling = if self.kind == Rna { Scaling::Pareto } else { self.get_conventional_scaling() };
        let has_profile = selected_count >= MIN_PROFILE_FEATURE_COUNT;
        match (self.normalization, self.kind) {
            (normalization, _) if purpose == Purpose::PlainPca => (normalization, scaling, Nuisance::None),
            (LogNormalize | TfIdf | LogProfile, _) => (
                LogProfile,
                Scaling::Poisson,
                if has_profile { Nuisance::AbundanceTrend } else { Nuisance::MeanProfile },
            ),
            (Clr, _) => (Log, Scaling::CenterOnly, Nuisance::CommonOffset),
            (normalization, Adt) => (normalization, Scaling::CenterOnly, Nuisance::None),
            (normalization, Rna | Atac) if has_profile => (normalization, scaling, Nuisance::MeanProfile),
            (normalization, _) => (normalization, scaling, Nuisance::None),
        }
    }
}
