//! The guard around every entry point.

use std::panic::{AssertUnwindSafe, catch_unwind, set_hook};
use std::sync::{Mutex, PoisonError};

use compute::{Error, Result};
use extendr_api::{List, Robj, list};

use crate::allocator::release_free_memory;
use crate::request::FromR;

/// The message and source location of the latest panic, on any thread.
static LAST_PANIC: Mutex<String> = Mutex::new(String::new());

/// Parses the request and runs `job`. Returns `list(value)`, or `list(class, message)` on failure: extendr
/// would pass an error's text to C as a format string.
pub fn run_job<R: FromR, T: Into<Robj>>(request: Robj, job: impl FnOnce(R) -> Result<T>) -> List {
    let lock_last_panic = || LAST_PANIC.lock().unwrap_or_else(PoisonError::into_inner);
    set_hook(Box::new(move |panic| *lock_last_panic() = panic.to_string()));
    let run =
        || job(R::from_r(request).unwrap_or_else(|cause| panic!("invalid request: {cause}"))).map(T::into);
    let result = catch_unwind(AssertUnwindSafe(run));
    release_free_memory();
    match result {
        Ok(Ok(value)) => list!(value = value),
        Ok(Err(error)) => list!(class = get_condition_class(&error), message = error.to_string()),
        Err(_) => list!(
            class = "internal",
            message = format!("Internal error in neuromdavis: {}", lock_last_panic())
        ),
    }
}

fn get_condition_class(error: &Error) -> &'static str {
    match error {
        Error::Input(_) => "input",
        Error::Model(_) | Error::ShapeMismatch { .. } => "model",
        Error::Diverged => "diverged",
        Error::Device(_) | Error::NoGpu(_) => "device",
        Error::Interrupted => "interrupted",
    }
}
