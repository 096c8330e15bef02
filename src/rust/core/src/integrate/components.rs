//! The components of all modalities, concatenated by column.

use std::ops::Range;

use compute::rows::gather_rows;
use compute::{Backend, DeviceMatrix, NO_GROUP, Result, RowSelection};
use ndarray::{Array1, Array2, ArrayView1, ArrayView2, Axis, s};

use crate::encoder::{EncodedCells, Encoder};

/// `V` is a host array or a device's matrix. The other fields have a few values for each cell, and stay on the host.
#[derive(Clone, Debug)]
pub struct Components<V = Array2<f32>> {
    /// Cells x components. After `normalize`, each modality's block of a cell has a length of almost one. A
    /// missing block is zero until it is imputed.
    pub values: V,
    /// The number of components of each modality.
    pub widths: Vec<usize>,
    /// Cells x modalities: whether the cell was measured in the modality.
    pub present: Array2<bool>,
    /// Cells x modalities: the expected squared error of a missing block.
    pub imputation_variance: Array2<f32>,
}

impl<V> Components<V> {
    pub fn cell_count(&self) -> usize {
        self.present.nrows()
    }

    pub fn modalities(&self) -> Range<usize> {
        0..self.widths.len()
    }

    pub fn columns(&self, modality: usize) -> Range<usize> {
        let start = self.widths[..modality].iter().sum();
        start..start + self.widths[modality]
    }

    /// Repeats each column of `values`, one per modality, for every component of that modality.
    pub fn expand_to_columns<T: Clone>(&self, values: ArrayView2<T>) -> Array2<T> {
        let modality_of_column: Vec<usize> =
            self.modalities().flat_map(|modality| vec![modality; self.widths[modality]]).collect();
        Array2::from_shape_fn((values.nrows(), modality_of_column.len()), |(row, column)| {
            values[[row, modality_of_column[column]]].clone()
        })
    }

    /// Repeats each modality's value for every component of that modality.
    pub fn repeat_for_columns(&self, values: ArrayView1<f32>) -> Array1<f32> {
        self.expand_to_columns(values.insert_axis(Axis(0))).remove_axis(Axis(0))
    }

    /// The mean of each column of the cells x modalities `values`, over the cells that have the modality.
    pub fn average_measured(&self, values: &Array2<f32>) -> Array1<f32> {
        values.sum_axis(Axis(0)) / self.present.mapv(f32::from).sum_axis(Axis(0)).mapv(|count| count.max(1.0))
    }

    /// Each cell's `get_group(cell)` if it has the modality, and `NO_GROUP` otherwise.
    pub fn list_measured_groups(&self, modality: usize, get_group: impl Fn(usize) -> u32) -> Vec<u32> {
        let cells = self.present.column(modality).into_iter().enumerate();
        cells.map(|(cell, &is_present)| if is_present { get_group(cell) } else { NO_GROUP }).collect()
    }

    pub fn find_cells_with(&self, modality: usize) -> Vec<usize> {
        (0..self.cell_count()).filter(|&cell| self.present[[cell, modality]]).collect()
    }

    /// The `cells`, with these `values`.
    fn select_with<W>(&self, cells: &[usize], values: W) -> Components<W> {
        Components {
            values,
            widths: self.widths.clone(),
            present: gather_rows(self.present.view(), cells),
            imputation_variance: gather_rows(self.imputation_variance.view(), cells),
        }
    }

    fn convert_values<W>(self, convert: impl FnOnce(V) -> Result<W>) -> Result<Components<W>> {
        let Self { values, widths, present, imputation_variance } = self;
        Ok(Components { values: convert(values)?, widths, present, imputation_variance })
    }
}

impl Components {
    pub fn block(&self, modality: usize) -> ArrayView2<'_, f32> {
        self.values.slice(s![.., self.columns(modality)])
    }

    pub fn select(&self, cells: &[usize]) -> Self {
        self.select_with(cells, gather_rows(self.values.view(), cells))
    }

    pub fn upload<B: Backend>(self, backend: &B) -> Result<Components<B::Matrix>> {
        self.convert_values(|values| backend.upload(values))
    }
}

impl<M: DeviceMatrix> Components<M> {
    pub fn new<B: Backend<Matrix = M>>(backend: &B, modalities: Vec<EncodedCells<B>>) -> Result<Self> {
        let shape = (modalities[0].present.len(), modalities.len());
        let present = Array2::from_shape_fn(shape, |(cell, modality)| modalities[modality].present[cell]);
        let widths = Vec::from_iter(modalities.iter().map(|modality| modality.scores.ncols()));
        let mut components = Self {
            values: backend.zeros(shape.0, widths.iter().sum())?,
            widths,
            imputation_variance: present.mapv(|present| f32::from(!present)),
            present,
        };
        for (modality, EncodedCells { scores, .. }) in modalities.into_iter().enumerate() {
            let first_column = components.columns(modality).start;
            backend.paste_matrix(&mut components.values, (0, first_column), &scores)?;
        }
        Ok(components)
    }

    /// Scales each block to almost unit length, so that Euclidean distance ranks cells as cosine distance does. Noise
    /// lengthens the scores of a shallow cell, and other platforms shorten them.
    pub fn normalize<'a, B: Backend<Matrix = M>>(
        &mut self,
        backend: &B,
        encoders: impl IntoIterator<Item = &'a Encoder>,
    ) -> Result<()> {
        let offsets = Vec::from_iter(encoders.into_iter().map(|encoder| encoder.length_offset));
        backend.normalize_blocks(&mut self.values, &self.widths, &offsets)
    }

    pub fn select_resident<B: Backend<Matrix = M>>(&self, backend: &B, cells: &[usize]) -> Result<Self> {
        Ok(self.select_with(cells, backend.select_rows(&self.values, RowSelection::Indices(cells))?))
    }

    pub fn download<B: Backend<Matrix = M>>(self, backend: &B) -> Result<Components> {
        self.convert_values(|values| backend.download_owned(values))
    }

    pub fn download_cells<B: Backend<Matrix = M>>(&self, backend: &B, cells: &[usize]) -> Result<Components> {
        self.select_resident(backend, cells)?.download(backend)
    }
}
