//! The R bindings: one typed request and one function for each job. This layer converts values, catches
//! panics and handles interrupts. It does no maths.

#[macro_use]
mod request;

mod allocator;
mod assay;
mod convert;
mod design;
mod embedding;
mod evaluation;
mod execution;
mod graph;
mod job;
mod main_thread;
mod mapping;
mod matrix;
mod prediction;
mod translation;
mod transposition;

use extendr_api::prelude::*;

extendr_module! {
    mod neuromdavis;
    use assay;
    use embedding;
    use evaluation;
    use execution;
    use mapping;
    use prediction;
    use translation;
    use transposition;
}
