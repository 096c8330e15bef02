//! Device buffers, their transfers, and their conversion to kernel arguments.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytemuck::Pod;
use ndarray::Array2;
use rayon::prelude::*;

use super::device::{Address, Argument, Device, MAX_TRANSFER_BYTES, MemoryKind};
use super::queue::Queue;
use crate::{DeviceMatrix, Error, Result, list_block_columns};

/// Kernels index a matrix with 32 bits, and cuBLAS with 31.
const MAX_VALUE_COUNT: usize = i32::MAX as usize;

/// One job's device and queue. Its buffers keep it alive.
#[derive(Clone)]
pub struct SharedQueue {
    queue: Arc<Mutex<Queue>>,
    device: Arc<dyn Device>,
}

impl SharedQueue {
    pub fn new(device: Arc<dyn Device>) -> Result<Self> {
        Ok(Self { queue: Arc::new(Mutex::new(Queue::new(device.clone())?)), device })
    }

    /// Ignores poisoning, because buffers are freed while a panic unwinds.
    pub fn lock(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The buffer is uninitialized.
    pub fn allocate_buffer(&self, byte_count: usize) -> Result<Buffer> {
        let byte_count = byte_count.max(8);
        let (address, kind) = self.lock().allocate(byte_count)?;
        Ok(Buffer { queue: self.clone(), address, byte_count, kind })
    }

    pub fn upload_buffer<T: Pod>(&self, values: &[T]) -> Result<Buffer> {
        let buffer = self.allocate_buffer(size_of_val(values))?;
        buffer.upload(&[values])?;
        Ok(buffer)
    }

    pub fn upload_optional<T: Pod>(&self, values: Option<&[T]>) -> Result<Option<Buffer>> {
        values.map(|values| self.upload_buffer(values)).transpose()
    }

    /// Uploads indices that are below `bound`, as 32-bit integers.
    pub fn upload_rows(&self, rows: &[usize], bound: usize) -> Result<Buffer> {
        assert!(rows.iter().max().is_none_or(|&row| row < bound));
        self.upload_buffer(&Vec::from_iter(rows.iter().map(|&row| row as u32)))
    }

    /// Uploads the start of each of these adjacent ranges, and then the end of the last.
    pub fn upload_offsets(&self, lengths: &[usize]) -> Result<Buffer> {
        let ends = list_block_columns(lengths).map(|range| range.end as u32);
        self.upload_buffer(&Vec::from_iter(std::iter::once(0).chain(ends)))
    }

    /// The matrix is uninitialized.
    pub fn allocate_matrix(&self, row_count: usize, column_count: usize) -> Result<Matrix> {
        if row_count.saturating_mul(column_count) > MAX_VALUE_COUNT {
            return Err(Error::Device(format!(
                "A {row_count} x {column_count} matrix exceeds the GPU backend's limit of {MAX_VALUE_COUNT} values."
            )));
        }
        let buffer = self.allocate_buffer(size_of::<f32>() * row_count * column_count)?;
        Ok(Matrix { buffer, row_count, column_count })
    }
}

pub struct Buffer {
    queue: SharedQueue,
    pub(super) address: Address,
    byte_count: usize,
    kind: MemoryKind,
}

// Transfers run outside the queue's lock: a rayon thread that waits for them may steal a task that takes it.
impl Buffer {
    pub(super) fn has_capacity<T>(&self, count: usize) -> bool {
        count * size_of::<T>() <= self.byte_count
    }

    /// Uploads the concatenation of `parts`, in parallel.
    pub(super) fn upload<T: Pod>(&self, parts: &[&[T]]) -> Result<()> {
        let (mut chunks, mut byte_count) = (Vec::new(), 0);
        for chunk in
            parts.iter().flat_map(|part| bytemuck::cast_slice::<T, u8>(part).chunks(MAX_TRANSFER_BYTES))
        {
            chunks.push((byte_count, chunk));
            byte_count += chunk.len();
        }
        self.begin_upload(byte_count)?;
        chunks.into_par_iter().try_for_each(|(offset, chunk)| self.write(offset, chunk))
    }

    /// Submits the pending commands, which must precede any `write`, and counts one upload.
    pub(super) fn begin_upload(&self, byte_count: usize) -> Result<()> {
        let mut queue = self.queue.lock();
        queue.statistics.upload_count += 1;
        queue.statistics.uploaded_byte_count += byte_count;
        queue.flush_and_check()
    }

    /// Copies `values` to the buffer, after its first `offset` values.
    pub(super) fn write<T: Pod>(&self, offset: usize, values: &[T]) -> Result<()> {
        assert!(self.has_capacity::<T>(offset + values.len()));
        let addresses = (self.address + (offset * size_of::<T>()) as u64..).step_by(MAX_TRANSFER_BYTES);
        let mut chunks = addresses.zip(bytemuck::cast_slice::<T, u8>(values).chunks(MAX_TRANSFER_BYTES));
        chunks.try_for_each(|(address, chunk)| self.queue.device.upload(address, chunk))
    }

    /// Downloads the first `count` values, in parallel.
    pub(super) fn download<T: Pod>(&self, count: usize) -> Result<Vec<T>> {
        assert!(self.has_capacity::<T>(count));
        {
            let mut queue = self.queue.lock();
            queue.flush_and_check()?;
            queue.statistics.download_count += 1;
            queue.statistics.downloaded_byte_count += count * size_of::<T>();
        }
        let mut values = vec![T::zeroed(); count];
        let chunks = bytemuck::cast_slice_mut::<T, u8>(&mut values).par_chunks_mut(MAX_TRANSFER_BYTES);
        chunks.enumerate().try_for_each(|(index, chunk)| {
            self.queue.device.download(self.address + (index * MAX_TRANSFER_BYTES) as u64, chunk)
        })?;
        Ok(values)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.queue.lock().free(self.address, self.byte_count, self.kind);
    }
}

pub struct Matrix {
    pub(super) buffer: Buffer,
    pub(super) row_count: usize,
    pub(super) column_count: usize,
}

impl Matrix {
    pub(super) fn dim(&self) -> (usize, usize) {
        (self.row_count, self.column_count)
    }

    pub(super) fn count(&self) -> usize {
        self.row_count * self.column_count
    }
}

impl DeviceMatrix for Matrix {
    fn nrows(&self) -> usize {
        self.row_count
    }

    fn ncols(&self) -> usize {
        self.column_count
    }

    fn set_nrows(&mut self, row_count: usize) {
        assert!(self.buffer.has_capacity::<f32>(row_count * self.column_count));
        self.row_count = row_count;
    }
}

pub struct Indices {
    pub(super) buffer: Buffer,
    pub(super) count: usize,
}

/// A shared borrow is a read, and a mutable borrow is a write.
macro_rules! implement_argument_conversions {
    ($($value:ident: $type:ty => $argument:expr,)*) => {
        $(impl From<$type> for Argument {
            fn from($value: $type) -> Self {
                $argument
            }
        })*
    };
}

implement_argument_conversions! {
    buffer: &Buffer => Self::Reads(buffer.address),
    buffer: &mut Buffer => Self::Writes(buffer.address),
    matrix: &Matrix => Self::Reads(matrix.buffer.address),
    matrix: &mut Matrix => Self::Writes(matrix.buffer.address),
    indices: &Indices => Self::Reads(indices.buffer.address),
    buffer: Option<&Buffer> => Self::Reads(buffer.map_or(0, |buffer| buffer.address)),
    matrix: Option<&Matrix> => Self::Reads(matrix.map_or(0, |matrix| matrix.buffer.address)),
    value: usize => Self::Integer(value.try_into().expect("the argument fits in 32 bits")),
    value: u32 => Self::Integer(value),
    value: bool => Self::Integer(value.into()),
    value: f32 => Self::Float(value),
}

pub fn to_array<T>(shape: (usize, usize), values: Vec<T>) -> Array2<T> {
    Array2::from_shape_vec(shape, values).expect("the length matches the shape")
}
