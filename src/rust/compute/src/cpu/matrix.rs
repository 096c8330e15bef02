use faer::{MatMut, MatRef};
use ndarray::{Array2, ArrayView2, ArrayViewMut2, CowArray, Ix2};

use crate::DeviceMatrix;
use crate::rows::{allocate_default, hstack};

pub struct Matrix {
    values: Vec<f32>,
    row_count: usize,
    column_count: usize,
}

impl Matrix {
    pub(super) fn zeros(row_count: usize, column_count: usize) -> Self {
        let values = allocate_default(row_count * column_count);
        Self { values, row_count, column_count }
    }

    pub(super) fn from_column(values: Vec<f32>) -> Self {
        Self { row_count: values.len(), column_count: 1, values }
    }

    pub(super) fn into_array(mut self) -> Array2<f32> {
        self.values.truncate(self.row_count * self.column_count);
        Array2::from_shape_vec((self.row_count, self.column_count), self.values)
            .expect("the length matches the shape")
    }

    pub(super) fn view_mut(&mut self) -> ArrayViewMut2<'_, f32> {
        ArrayViewMut2::from_shape((self.row_count, self.column_count), self.values_mut())
            .expect("the length matches the shape")
    }

    #[inline(always)]
    pub(super) fn values(&self) -> &[f32] {
        &self.values[..self.row_count * self.column_count]
    }

    #[inline(always)]
    pub(super) fn values_mut(&mut self) -> &mut [f32] {
        &mut self.values[..self.row_count * self.column_count]
    }

    #[inline(always)]
    pub(super) fn row(&self, row: usize) -> &[f32] {
        &self.values[row * self.column_count..][..self.column_count]
    }

    #[inline(always)]
    pub(super) fn row_mut(&mut self, row: usize) -> &mut [f32] {
        &mut self.values[row * self.column_count..][..self.column_count]
    }

    pub(super) fn view(&self) -> ArrayView2<'_, f32> {
        ArrayView2::from_shape((self.row_count, self.column_count), self.values())
            .expect("the length matches the shape")
    }

    pub(super) fn faer(&self) -> MatRef<'_, f32> {
        MatRef::from_row_major_slice(self.values(), self.row_count, self.column_count)
    }

    pub(super) fn faer_mut(&mut self) -> MatMut<'_, f32> {
        let (row_count, column_count) = (self.row_count, self.column_count);
        MatMut::from_row_major_slice_mut(self.values_mut(), row_count, column_count)
    }
}

impl From<CowArray<'_, f32, Ix2>> for Matrix {
    fn from(array: CowArray<f32, Ix2>) -> Self {
        let (row_count, column_count) = array.dim();
        let is_reusable = array.is_owned() && array.is_standard_layout();
        let array = if is_reusable { array.into_owned() } else { hstack(&[array.view()]) };
        let (mut values, offset) = array.into_raw_vec_and_offset();
        values.drain(..offset.unwrap_or(0));
        Self { values, row_count, column_count }
    }
}

impl DeviceMatrix for Matrix {
    #[inline(always)]
    fn nrows(&self) -> usize {
        self.row_count
    }

    #[inline(always)]
    fn ncols(&self) -> usize {
        self.column_count
    }

    fn set_nrows(&mut self, row_count: usize) {
        assert!(row_count * self.column_count <= self.values.len());
        self.row_count = row_count;
    }
}
