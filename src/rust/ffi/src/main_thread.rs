//! The channel from a job's threads to R's main thread, which alone may run R code.

use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::Duration;

use compute::{Error as CoreError, Result};
use extendr_api::prelude::*;
use neuromdavis_core::assay::{Block, BlockReader};

use crate::matrix::ProtectedMatrix;
use crate::request::{FromR, ParseResult};

enum Message {
    Read { function: RFunction, columns: Vec<u32>, reply: Sender<Result<Block>> },
    Done,
}

/// An R function that its request keeps alive.
#[derive(Clone, Copy)]
struct RFunction(extendr_api::SEXP);

// SAFETY: other threads only carry the pointer back to R's.
unsafe impl Send for RFunction {}
unsafe impl Sync for RFunction {}

thread_local! {
    static CHANNEL: (Sender<Message>, Receiver<Message>) = channel();
}

fn clone_sender() -> Sender<Message> {
    CHANNEL.with(|channel| channel.0.clone())
}

/// Tells R's thread that the job has ended, by a panic too.
pub struct CompletionGuard(Sender<Message>);

impl CompletionGuard {
    pub fn new() -> Self {
        Self(clone_sender())
    }
}

impl Drop for CompletionGuard {
    fn drop(&mut self) {
        self.0.send(Message::Done).expect("R's thread keeps its channel");
    }
}

/// Serves the job's reads until it ends, and calls `poll` at least once in each `period`.
pub fn process_messages(period: Duration, poll: impl Fn()) {
    loop {
        match CHANNEL.with(|channel| channel.1.recv_timeout(period)) {
            Ok(Message::Read { function, columns, reply }) => {
                drop(reply.send(read_block(function, &columns)))
            }
            Err(RecvTimeoutError::Timeout) => {}
            Ok(Message::Done) | Err(RecvTimeoutError::Disconnected) => return,
        }
        poll();
    }
}

/// The function returns a dgCMatrix, or the message of its error.
fn read_block(function: RFunction, columns: &[u32]) -> Result<Block> {
    // SAFETY: this is R's thread, and the request that holds the function outlives the job.
    let function = unsafe { Robj::from_sexp(function.0) };
    let matrix = function
        .call(pairlist!(crate::convert::to_r_indices(columns)))
        .map_err(|_| CoreError::Interrupted)?;
    if let Some(message) = matrix.as_str() {
        return Err(CoreError::Input(message.into()));
    }
    ProtectedMatrix::from_r(matrix).map(ProtectedMatrix::into_block).map_err(CoreError::Input)
}

/// A matrix on disk, which R reads for the core.
pub struct DiskReader {
    function: RFunction,
    channel: Sender<Message>,
}

/// From an R function that maps column indices to a dgCMatrix.
impl FromR for DiskReader {
    fn from_r(function: Robj) -> ParseResult<Self> {
        // SAFETY: the pointer is only stored.
        Ok(Self { function: RFunction(unsafe { function.get() }), channel: clone_sender() })
    }
}

impl BlockReader for DiskReader {
    fn read(&self, columns: &[u32]) -> Result<Block> {
        let (reply, response) = channel();
        let message = Message::Read { function: self.function, columns: columns.to_vec(), reply };
        self.channel.send(message).expect("R's thread keeps its channel");
        response.recv().unwrap_or(Err(CoreError::Interrupted))
    }
}
