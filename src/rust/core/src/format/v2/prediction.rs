//! A predictor.

use ml::model_selection::conformal;
use ml::regression::smoother;
use ndarray::{Array1, Array2};

use super::regression::RegressionModel;
use super::shared::PcaModel;
use crate::format::v1;
use crate::prediction::{blend, input_selection, model, targets};

frozen_structs! {
    Predictor {
        pca_models: Vec<PcaModel>,
        feature_deviations: Vec<Array1<f32>>,
        heads: Vec<Head>,
    }
    Head {
        features: Vec<u32>,
        modalities: Vec<usize>,
        members: Vec<Member>,
        prototypes: Option<Prototypes>,
        calibration: Option<Calibration>,
    }
    Prototypes {
        axes: ProfileAxes,
        profiles: Array2<f32>,
        smoother: PrototypeSmoother,
        shrinkage_factors: Array1<f32>,
        weight: BlendWeight,
        gate: DistanceGate,
    }
    ProfileAxes {
        blocks: Vec<(usize, Array2<f32>)>,
    }
}

stored_structs! {
    Member => model::Member {
        selector: v1::InputSelector,
        basis: v1::TargetBasis,
        regressors: Vec<WeightedRegressor>,
        weight: BlendWeight,
        prototype_inputs: Array2<f32>,
    }
    WeightedRegressor => model::WeightedRegressor {
        model: RegressionModel,
        shrinkage_factors: Array1<f32>,
        weight: BlendWeight,
    }
    BlendWeight => blend::BlendWeight {
        tuned: f32,
        fallback: f32,
    }
    PrototypeSmoother => smoother::PrototypeSmoother {
        centroids: Array2<f32>,
        fractions: Array1<f32>,
        relative_bandwidth: f32,
        targets: Array2<f32>,
    }
    DistanceGate => blend::DistanceGate {
        median_distance: f32,
        threshold: f32,
        exponent: f32,
    }
    Calibration => conformal::Calibration {
        targets: Vec<TargetCalibration>,
        distance_exponent: f32,
        max_relative_distance: f32,
        row_count: usize,
    }
    TargetCalibration => conformal::TargetCalibration {
        knot_range: (f32, f32),
        scales: Array1<f32>,
        quantiles: Array1<f32>,
        value_range: (f32, f32),
    }
}

map_fields!(v1::InputSelector => input_selection::InputSelector { components, features as markers });
map_fields!(v1::SelectedFeature => input_selection::SelectedFeature { modality, feature, scale });
map_fields!(v1::TargetBasis => targets::TargetBasis { mean, axes });

impl From<v1::Predictor> for Predictor {
    fn from(v1::Predictor { pca_models, heads }: v1::Predictor) -> Self {
        let migrate_head = |v1::Head { features, members, .. }| Head {
            features,
            modalities: Vec::new(),
            members: members.into_iter().map(Member::from).collect(),
            prototypes: None,
            calibration: None,
        };
        Self {
            pca_models: pca_models.into_iter().map(PcaModel::from).collect(),
            feature_deviations: Vec::new(),
            heads: heads.into_iter().map(migrate_head).collect(),
        }
    }
}

impl From<v1::Member> for Member {
    fn from(v1::Member { selector, basis, regressors, weight }: v1::Member) -> Self {
        // The factors of format 1 include the regressor's weight.
        let migrate_regressor = |(model, shrinkage_factors): (v1::Regressor, _)| WeightedRegressor {
            model: model.into(),
            shrinkage_factors,
            weight: BlendWeight { tuned: 1.0, fallback: 1.0 },
        };
        Self {
            selector,
            basis,
            regressors: regressors.into_iter().map(migrate_regressor).collect(),
            weight: BlendWeight { tuned: weight, fallback: weight },
            prototype_inputs: Array2::zeros((0, 0)),
        }
    }
}
