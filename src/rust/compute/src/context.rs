use crate::{Cpu, Progress};

/// What every stage of a job runs with: the backend, and the handle for progress and cancellation.
pub struct Context<'a, B> {
    pub backend: &'a B,
    pub progress: &'a Progress,
}

impl<'a, B> Context<'a, B> {
    pub fn new(backend: &'a B, progress: &'a Progress) -> Self {
        Self { backend, progress }
    }

    /// For small problems, which a GPU would not speed up.
    pub fn use_cpu(self) -> Context<'a, Cpu> {
        Context::new(&Cpu, self.progress)
    }
}

// A derive would require `B: Copy`.
impl<B> Copy for Context<'_, B> {}

impl<B> Clone for Context<'_, B> {
    fn clone(&self) -> Self {
        *self
    }
}
