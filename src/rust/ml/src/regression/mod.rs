//! Multi-output regression from one dense matrix to another.
//!
//! A method is a struct of options that implements [`Regressor`], and has a line in `register_methods!`.

mod elm;
pub mod esn;
pub mod feature_map;
mod forest;
mod knn;
pub mod network;
mod readout;
pub mod recurrence;
mod ridge;
mod settings;
pub mod smoother;

use compute::random::Rng;
use compute::{Backend, Context, Result};
pub use elm::ElmOptions;
pub use esn::EsnOptions;
pub use feature_map::RandomFeatureMap;
pub use knn::{KnnModel, KnnOptions};
use ndarray::{Array2, ArrayView2};
pub use network::{Network, NetworkOptions};
pub use readout::Readout;
pub use ridge::RidgeOptions;
pub use settings::{Preset, Setting, Settings};

pub use crate::tree::{Forest, ForestOptions};

/// A regression method with its options.
pub trait Regressor: Sized {
    /// The value of R's `method` argument.
    const NAME: &str;
    /// Whether the final model is the mean of the folds' models, in place of one more fit on all rows.
    const IS_BAGGED: bool = false;
    /// Whether the method is a baseline for comparisons, which by default is not blended with the smoother.
    const IS_BASELINE: bool = false;
    /// Whether training is dominated by dense products with hidden layers, which a GPU accelerates most.
    const HAS_HIDDEN_LAYERS: bool = false;

    /// Applies the method's defaults to the user's settings, and validates them against its limits.
    fn from_settings(settings: &Settings) -> Result<Self>;

    /// The candidates for cross-validation, from the least regularized to the most.
    fn get_grid(&self) -> Vec<Hyperparameter> {
        vec![Hyperparameter::None]
    }

    fn estimate_memory(&self, shape: &ProblemShape) -> MemoryEstimate;

    /// Fits a model that predicts one column for each of `outputs`, whose hyperparameters are from the grid.
    fn fit<B: Backend>(
        &self,
        context: Context<B>,
        data: &TrainingData,
        outputs: &[Output],
        rng: &mut Rng,
    ) -> Result<RegressionModel>;
}

/// Declares `Method`, which dispatches to the implementations of `Regressor`.
macro_rules! register_methods {
    ($($variant:ident($options:ty) = $stream_id:literal,)*) => {
        #[derive(Clone, Debug)]
        pub enum Method {
            $($variant($options),)*
        }

        impl Method {
            pub fn list_all(settings: &Settings) -> Result<Vec<Self>> {
                Ok(vec![$(Self::$variant(<$options>::from_settings(settings)?),)*])
            }

            pub fn get_name(&self) -> &'static str {
                match self { $(Self::$variant(_) => <$options>::NAME,)* }
            }

            /// A number that separates the method's random streams from those of the others.
            pub fn get_stream_id(&self) -> u64 {
                match self { $(Self::$variant(_) => $stream_id,)* }
            }

            pub fn is_bagged(&self) -> bool {
                match self { $(Self::$variant(_) => <$options>::IS_BAGGED,)* }
            }

            pub fn is_baseline(&self) -> bool {
                match self { $(Self::$variant(_) => <$options>::IS_BASELINE,)* }
            }

            pub fn has_hidden_layers(&self) -> bool {
                match self { $(Self::$variant(_) => <$options>::HAS_HIDDEN_LAYERS,)* }
            }

            pub fn get_grid(&self) -> Vec<Hyperparameter> {
                match self { $(Self::$variant(options) => options.get_grid(),)* }
            }

            pub fn estimate_memory(&self, shape: &ProblemShape) -> MemoryEstimate {
                match self { $(Self::$variant(options) => options.estimate_memory(shape),)* }
            }

            pub fn fit<B: Backend>(
                &self,
                context: Context<B>,
                data: &TrainingData,
                outputs: &[Output],
                rng: &mut Rng,
            ) -> Result<RegressionModel> {
                match self { $(Self::$variant(options) => options.fit(context, data, outputs, rng),)* }
            }
        }
    };
}

register_methods! {
    Esn(EsnOptions) = 0,
    Elm(ElmOptions) = 1,
    Rf(ForestOptions) = 2,
    Dnn(NetworkOptions) = 3,
    Ridge(RidgeOptions) = 4,
    Knn(KnnOptions) = 5,
}

#[derive(Clone, Debug)]
pub enum RegressionModel {
    Readout(Readout),
    Forest(Forest),
    Network(Network),
    Knn(KnnModel),
}

impl RegressionModel {
    pub fn predict<B: Backend>(&self, context: Context<B>, inputs: ArrayView2<f32>) -> Result<Array2<f32>> {
        match self {
            Self::Readout(model) => model.predict(context, inputs),
            Self::Forest(model) => model.predict(inputs, context.progress),
            Self::Network(model) => model.predict(context, inputs),
            Self::Knn(model) => model.predict(context, inputs),
        }
    }
}

#[derive(Clone, Copy)]
pub struct TrainingData<'a> {
    pub inputs: ArrayView2<'a, f32>,
    /// This many leading inputs are components, with a total variance of one. The rest are single features.
    pub component_count: usize,
    /// Centered, in order of decreasing variance.
    pub targets: ArrayView2<'a, f32>,
    /// The number of models that a bagged method averages. They share its budget of trees.
    pub bag_count: usize,
}

/// The dimensions of a `TrainingData`, as floats so that their products cannot overflow.
#[derive(Clone, Copy, Debug)]
pub struct ProblemShape {
    pub row_count: f64,
    pub input_count: f64,
    pub target_count: f64,
    pub bag_count: f64,
}

/// The memory of one fit, in float32 values.
#[derive(Clone, Copy, Debug, Default)]
pub struct MemoryEstimate {
    /// Released when the fit ends.
    pub workspace: f64,
    pub model: f64,
}

/// The regularization that cross-validation selects.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Hyperparameter {
    None,
    /// A ridge penalty, in units of the total variance of the readout's columns.
    Lambda(f32),
    NeighborCount(usize),
}

/// One column of a model's predictions. One fit can predict a target under several hyperparameters.
#[derive(Clone, Copy, Debug)]
pub struct Output {
    pub target: usize,
    pub hyperparameter: Hyperparameter,
}

impl Output {
    /// Every target under the first hyperparameter, then every target under the second, and so on.
    pub fn expand_grid(grid: &[Hyperparameter], target_count: usize) -> Vec<Self> {
        let expand = |&hyperparameter| (0..target_count).map(move |target| Self { target, hyperparameter });
        grid.iter().flat_map(expand).collect()
    }

    fn list_hyperparameters(outputs: &[Self]) -> Vec<Hyperparameter> {
        let mut distinct = Vec::new();
        for output in outputs {
            if !distinct.contains(&output.hyperparameter) {
                distinct.push(output.hyperparameter);
            }
        }
        distinct
    }

    /// Fills the columns of `out` that have `hyperparameter` from `values`, which has one column per target.
    fn fill_columns(
        outputs: &[Self],
        hyperparameter: Hyperparameter,
        out: &mut Array2<f32>,
        values: &Array2<f32>,
    ) {
        let columns =
            outputs.iter().enumerate().filter(|(_, output)| output.hyperparameter == hyperparameter);
        let columns: Vec<_> = columns.collect();
        for (mut out, values) in out.rows_mut().into_iter().zip(values.rows()) {
            columns.iter().for_each(|&(column, output)| out[column] = values[output.target]);
        }
    }
}
