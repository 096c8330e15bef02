//! The regression models of a predictor.

use compute::GatedCell as WorkingGatedCell;
use ml::regression::{self, feature_map, network, recurrence};
use ml::tree;
use ndarray::Array2;
use serde::{Deserialize, Serialize};

use super::shared::{FORMAT_1_IVF_OPTIONS, IvfOptions};
use crate::format::v1;

#[derive(Serialize, Deserialize)]
pub enum RegressionModel {
    Readout(Readout),
    Forest(v1::Forest),
    Network(v1::Network),
    Knn(KnnModel),
}

#[derive(Serialize, Deserialize)]
pub enum GatedCell {
    Gru,
    Lstm,
}

#[derive(Serialize, Deserialize)]
pub enum Hyperparameter {
    None,
    Lambda(f32),
    NeighborCount(usize),
}

stored_structs! {
    Readout => regression::Readout {
        feature_map: RandomFeatureMap,
        weights: Vec<Array2<f32>>,
    }
    RandomFeatureMap => feature_map::RandomFeatureMap {
        input_count: usize,
        variance: f32,
        skip_scale: f32,
        panels: Vec<Panel>,
    }
    Panel => feature_map::Panel {
        source: usize,
        layer: v1::DenseWeights,
        recurrence: Option<Recurrence>,
    }
    Recurrence => recurrence::Recurrence {
        links: Array2<(u32, f32)>,
        cell: Option<GatedCell>,
        step_count: usize,
        leak: f32,
    }
    KnnModel => regression::KnnModel {
        points: Array2<f32>,
        targets: Array2<f32>,
        outputs: Vec<Output>,
        index: IvfOptions,
        index_stream: u64,
        probe_count: usize,
    }
    Output => regression::Output {
        target: usize,
        hyperparameter: Hyperparameter,
    }
}

map_variants!(RegressionModel => regression::RegressionModel {
    Readout(model) as Readout, Forest(model) as Forest, Network(model) as Network, Knn(model) as Knn,
});
map_variants!(GatedCell => WorkingGatedCell { Gru as Gru, Lstm as Lstm });
map_variants!(Hyperparameter => regression::Hyperparameter {
    None as None, Lambda(lambda) as Lambda, NeighborCount(count) as NeighborCount,
});
map_fields!(v1::Forest => tree::Forest { trees });
map_fields!(v1::Tree => tree::Tree { nodes, means });
map_variants!(v1::Node => tree::Node { Split(input, threshold, left) as Split, Leaf(index) as Leaf });
map_fields!(v1::Network => network::Network { weights, target_scale });
map_fields!(v1::NetworkWeights => network::layers::Weights { layers });
map_fields!(v1::BatchNormWeights => ml::nn::BatchNormWeights { affine, moments });

impl From<v1::Regressor> for RegressionModel {
    fn from(regressor: v1::Regressor) -> Self {
        match regressor {
            v1::Regressor::Readout(v1::RidgeReadout { feature_map, weights }) => {
                let v1::RandomFeatureMap { input_count, variance, panels } = feature_map;
                let panels = panels.into_iter().map(Panel::from).collect();
                let feature_map = RandomFeatureMap { input_count, variance, skip_scale: 0.3, panels };
                Self::Readout(Readout { feature_map, weights })
            }
            v1::Regressor::Forest(forest) => Self::Forest(forest),
            v1::Regressor::Network(network) => Self::Network(network),
            v1::Regressor::Knn(v1::KnnRegressor { points, targets, outputs }) => {
                let migrate_output = |v1::Output { target, hyperparameter }| Output {
                    target,
                    hyperparameter: Hyperparameter::NeighborCount(hyperparameter as usize),
                };
                Self::Knn(KnnModel {
                    points,
                    targets,
                    outputs: outputs.into_iter().map(migrate_output).collect(),
                    index: FORMAT_1_IVF_OPTIONS,
                    index_stream: 0xc729_cc9d,
                    probe_count: 12,
                })
            }
        }
    }
}

impl From<v1::Panel> for Panel {
    fn from(v1::Panel { source, layer, recurrence }: v1::Panel) -> Self {
        let migrate =
            |v1::Recurrence { links, step_count, leak }| Recurrence { links, cell: None, step_count, leak };
        Self { source, layer, recurrence: recurrence.map(migrate) }
    }
}
