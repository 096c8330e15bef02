//! The options of cross-modal prediction, with their defaults and limits. Each regression method has its own.

use compute::{Error, Result};
use ml::regression::{Method, Preset, Settings};

use crate::encoder::Purpose;

const MAX_RANK: usize = 1024;

/// How the input components are weighted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Weighting {
    /// By the target variance that each explains. One that explains no more than chance is dropped.
    Relevance,
    Variance,
    Equal,
}

#[derive(Clone, Debug)]
pub struct PredictionOptions {
    /// Several methods are blended. With none, the training mean is predicted.
    pub methods: Vec<Method>,
    pub fold_count: usize,
    /// The maximum number of components of each input modality.
    pub input_rank: usize,
    pub weighting: Weighting,
    /// The maximum number of single input features that are used beside the components.
    pub max_marker_count: usize,
    /// Whether counts are log-normalized, which keeps their dependence on depth, or become depth-free profiles.
    pub uses_depth: bool,
    /// The number of variable genes. Markers come from them too, so there are more than an embedding uses.
    pub max_gene_count: usize,
    /// By default, a target with more features than this has only its variable ones predicted.
    pub max_target_count: usize,
    /// Whether the prototype smoother takes part in predictions.
    pub uses_smoother: bool,
    /// Unless this is set, target components are shrunk or dropped according to their validation error.
    pub target_rank: Option<usize>,
}

impl PredictionOptions {
    pub fn get_purpose(&self) -> Purpose {
        if self.uses_depth { Purpose::PlainPca } else { Purpose::Regression }
    }

    pub fn shrinks_targets(&self) -> bool {
        self.target_rank.is_none()
    }

    /// `method` is the name of a regressor, `"ensemble"` for all of them, or `"mean"` for none.
    pub fn from_settings(method: &str, settings: &Settings) -> Result<Self> {
        let mut methods = Method::list_all(settings)?;
        methods.retain(|candidate| method == "ensemble" || method == candidate.get_name());
        if methods.is_empty() && method != "mean" {
            return Err(Error::Input(format!("There is no method {method:?}.")));
        }
        let weightings = [
            ("relevance", Weighting::Relevance),
            ("variance", Weighting::Variance),
            ("equal", Weighting::Equal),
        ];
        let default_input_rank = match settings.preset {
            Preset::Default => 40,
            Preset::PaperProtein => 219,
            Preset::PaperRna => 512,
        };
        Ok(Self {
            uses_smoother: settings
                .get_flag("smoothing")?
                .unwrap_or(settings.preset == Preset::Default && !methods.iter().all(Method::is_baseline))
                && !methods.is_empty(),
            methods,
            max_gene_count: 4000,
            max_target_count: 2000,
            fold_count: settings.get_count("folds", 2..=100)?.unwrap_or(settings.select_by_preset(5, 3)),
            input_rank: settings.get_count("input.rank", 1..=MAX_RANK)?.unwrap_or(default_input_rank),
            weighting: (settings.get_choice("weighting", &weightings)?)
                .unwrap_or(settings.select_by_preset(Weighting::Relevance, Weighting::Equal)),
            max_marker_count: settings
                .get_count("markers", 0..=2000)?
                .unwrap_or(settings.select_by_preset(100, 0)),
            uses_depth: settings.get_flag("depth")?.unwrap_or(settings.select_by_preset(false, true)),
            target_rank: settings
                .get_count("target.rank", 1..=MAX_RANK)?
                .or(settings.select_by_preset(None, Some(512))),
        })
    }
}
