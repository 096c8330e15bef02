//! The driver-level interface under the backend: memory, transfers, launches and graphs. `Gpu` implements it,
//! and so does the emulated device of the tests.

use crate::Result;

/// A device pointer. Zero is null.
pub type Address = u64;
pub type GraphHandle = u64;

/// The size of the workspace of each cuBLAS call, which is NVIDIA's recommendation for Hopper.
pub const WORKSPACE_BYTES: usize = 32 << 20;
/// The largest single upload or download. Larger transfers are split.
pub const MAX_TRANSFER_BYTES: usize = 1 << 20;

/// A kernel argument. Pointers carry their access mode, from which the dependencies in a graph are derived.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Argument {
    Reads(Address),
    Writes(Address),
    Integer(u32),
    Float(f32),
}

impl Argument {
    /// The argument in the low bytes of a 64-bit word.
    pub fn to_bits(self) -> u64 {
        match self {
            Self::Reads(address) | Self::Writes(address) => address,
            Self::Integer(value) => value.into(),
            Self::Float(value) => value.to_bits().into(),
        }
    }
}

/// A column-major matrix, or a block of one, as cuBLAS takes it.
#[derive(Clone, Copy, PartialEq, Debug)]
pub struct BlasMatrix {
    /// The start of the allocation.
    pub buffer: Address,
    /// The index of the block's first value.
    pub offset: usize,
    pub leading_dimension: usize,
    pub is_transposed: bool,
}

impl BlasMatrix {
    pub fn get_address(self) -> Address {
        self.buffer + (self.offset * size_of::<f32>()) as u64
    }
}

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Precision {
    Float32,
    /// Tensor cores may round the operands to 10 mantissa bits. Sums stay in float32.
    Tf32,
}

/// `c = alpha * a * b + beta * c`, where `a` is `m` x `k` and `b` is `k` x `n`.
#[derive(Clone, Copy, PartialEq, Debug)]
pub struct Gemm {
    pub m: usize,
    pub n: usize,
    pub k: usize,
    pub alpha: f32,
    pub a: BlasMatrix,
    pub b: BlasMatrix,
    pub beta: f32,
    pub c: BlasMatrix,
    pub precision: Precision,
}

#[derive(Clone, PartialEq, Debug)]
pub enum Command {
    Launch {
        kernel: &'static str,
        block_count: u32,
        arguments: Vec<Argument>,
        /// The buffers that the kernel reaches through pointers in its step parameters.
        indirect_accesses: Vec<Argument>,
    },
    Gemm {
        gemm: Gemm,
        workspace: Address,
    },
}

/// A graph node runs after the earlier nodes of its capture stream, and after its `dependencies`.
#[derive(Clone, Debug, Default)]
pub struct NodeSchedule {
    pub stream_index: usize,
    pub dependencies: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum MemoryKind {
    Device,
    /// Pinned host memory, which kernels access over the bus.
    MappedHost,
}

/// Calls take effect in the order in which they return. Only `download` waits for the device.
pub trait Device: Send + Sync {
    /// Uninitialized memory, or `None` if there is not enough of that `kind`.
    fn allocate(&self, byte_count: usize, kind: MemoryKind) -> Result<Option<Address>>;
    fn free(&self, address: Address, kind: MemoryKind) -> Result<()>;
    fn upload(&self, address: Address, bytes: &[u8]) -> Result<()>;
    fn download(&self, address: Address, out: &mut [u8]) -> Result<()>;
    fn execute(&self, command: &Command) -> Result<()>;

    /// Builds a graph of `commands`, without executing them.
    fn capture_graph(&self, commands: &[Command], schedule: &[NodeSchedule]) -> Result<GraphHandle>;
    fn launch_graph(&self, graph: GraphHandle) -> Result<()>;
    fn destroy_graph(&self, graph: GraphHandle);
}
