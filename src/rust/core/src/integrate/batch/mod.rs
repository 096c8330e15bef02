//! One model of batch effects on components. No step assumes that batches have the same composition.
//!
//! Two sets of cells differ by a common offset, a local offset in each cluster that they share, and a gain. The
//! common offset needs evidence, and without it nothing is corrected. Groups of cells are merged by that model in a
//! tree, and a condition's effect is then restored. `vignettes/methods.Rmd` has the equations.
//!
//! Start at `correction.rs`. `query.rs` aligns a query, and `responses.rs` corrects a predictor's targets.

mod clusters;
mod condition;
mod contrast;
#[cfg(test)]
mod control_tests;
mod correction;
mod covariates;
mod design;
mod evidence;
mod gain;
mod hierarchy;
mod pairs;
mod query;
mod refinement;
mod report;
mod resident;
mod responses;
mod sample;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;
mod translation;
mod tree;

pub use correction::correct_batches;
pub use design::Design;
pub use query::QueryAlignment;
pub use report::BatchReport;
pub use responses::BatchMatching;
