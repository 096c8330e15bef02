//! Maps cells of a modality that the reference lacks. Gene coordinates and a paired bridge each give an estimate of the
//! cells' scores in one of the reference's modalities, and their weighted mean is mapped like measured scores.

mod bridge;
mod gene_links;
mod linear_map;
mod query;

pub use bridge::Bridge;
pub use gene_links::GeneLinks;
pub use linear_map::LinearMap;
pub use query::{SourceWeights, Translation, map_translated_query};
