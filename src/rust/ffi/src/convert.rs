//! The core's results as R values.

use compute::Result;
use extendr_api::prelude::*;
use extendr_api::{AsTypedSlice, ToVectorValue};
use ndarray::{ArrayView2, ArrayViewMut2, Axis, ShapeBuilder};
use rayon::prelude::*;

use crate::allocator::release_free_memory;
use crate::execution::Execution;

/// A task converts this many rows, which stay in cache while it writes each column.
pub const ROWS_PER_TASK: usize = 1024;

/// An R vector whose values are not initialized, so that the threads that fill it also fault its pages in.
pub fn allocate_vector(r_type: Rtype, length: usize) -> Robj {
    release_free_memory();
    Robj::alloc_vector(extendr_api::rtype_to_sxp(r_type), length)
}

/// Fills a large R matrix in parallel.
pub fn build_r_matrix<T: ToVectorValue + Send + Sync + 'static>(
    execution: &Execution,
    shape: (usize, usize),
    get_value: impl Fn(usize, usize) -> T + Sync,
) -> Result<Robj>
where
    Robj: for<'a> AsTypedSlice<'a, T>,
{
    release_free_memory();
    let mut matrix = RMatrix::<T>::new(shape.0, shape.1);
    let mut values =
        ArrayViewMut2::from_shape(shape.f(), matrix.data_mut()).expect("the length matches the shape");
    execution.run_interruptible(|_| {
        values.axis_chunks_iter_mut(Axis(0), ROWS_PER_TASK).into_par_iter().enumerate().for_each(
            |(task, mut block)| {
                for (column, values) in block.columns_mut().into_iter().enumerate() {
                    let values = values.into_slice().expect("columns are contiguous");
                    (task * ROWS_PER_TASK..)
                        .zip(values)
                        .for_each(|(row, value)| *value = get_value(row, column));
                }
            },
        );
        Ok(())
    })?;
    Ok(matrix.into())
}

pub fn to_r_matrix(values: ArrayView2<f32>) -> Robj {
    RMatrix::new_matrix(values.nrows(), values.ncols(), |row, column| f64::from(values[[row, column]])).into()
}

pub fn to_r_doubles<'a>(values: impl IntoIterator<Item = &'a f32>) -> Robj {
    values.into_iter().map(|&value| f64::from(value)).collect::<Vec<_>>().into()
}

/// One-based.
pub fn to_r_indices(indices: &[u32]) -> Robj {
    indices.iter().map(|&index| index as i32 + 1).collect::<Vec<_>>().into()
}
