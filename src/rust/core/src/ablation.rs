//! Switches for `inst/benchmarks/ablation.R`. Without the cargo feature `ablation`, every stage runs.

/// False if `NEUROMDAVIS_ABLATE` is the name of this `stage`.
pub fn is_enabled(stage: &str) -> bool {
    !cfg!(feature = "ablation") || std::env::var("NEUROMDAVIS_ABLATE").as_deref() != Ok(stage)
}

/// The `weight` of a term, or zero if its `stage` is switched off.
pub fn get_weight(stage: &str, weight: f32) -> f32 {
    if is_enabled(stage) { weight } else { 0.0 }
}
