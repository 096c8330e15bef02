//! The joint neighbors and their graphs, as R values in the object's cell order.

use compute::rows::build_rows;
use compute::{CsrMatrix, Error, KnnResult, Result};
use extendr_api::AsTypedSlice;
use extendr_api::prelude::*;
use ndarray::Array2;
use neuromdavis_core::embedding::CellGraph;
use neuromdavis_core::integrate::build_snn_graph;
use rayon::prelude::*;

use crate::convert::{ROWS_PER_TASK, allocate_vector, build_r_matrix};
use crate::execution::Execution;

/// A `CellGraph` with its neighbors in the object's cell order.
pub struct ObjectGraph<'a> {
    /// The job's index of each of the object's cells, which is its row of `distances` and `latent`.
    rows: &'a [u32],
    /// Each cell is its own first neighbor.
    neighbors: Array2<u32>,
    snn: CsrMatrix,
    distances: Array2<f32>,
    latent: Array2<f32>,
}

impl<'a> ObjectGraph<'a> {
    pub fn new(
        CellGraph { knn: KnnResult { indices, distances }, latent }: CellGraph,
        rows: &'a [u32],
    ) -> Self {
        // Several rows may share one of the job's cells, and the first of them represents it.
        let mut first_rows = vec![0; indices.nrows()];
        rows.iter().enumerate().rev().for_each(|(row, &cell)| first_rows[cell as usize] = row as u32);
        let neighbors = build_rows((rows.len(), indices.ncols() + 1), |row, out| {
            out[0] = row as u32;
            let others = out[1..].iter_mut().zip(indices.row(rows[row] as usize));
            others.for_each(|(out, &cell)| *out = first_rows[cell as usize]);
        });
        drop(indices);
        Self { rows, snn: build_snn_graph(neighbors.view()), neighbors, distances, latent }
    }
}

/// Indices are one-based, and distances are not squared. Row `i` of the graph `nn` holds the neighbors of cell `i`.
pub fn to_r_graph(execution: &Execution, graph: ObjectGraph) -> Result<List> {
    // Each of the core's arrays is freed as soon as it is converted, which lowers the peak memory.
    let (shape, ObjectGraph { rows, neighbors, snn, distances, latent }) = (graph.neighbors.dim(), graph);
    let snn = to_r_slots(execution, snn)?;
    let list_edges = |row| neighbors.row(row).into_iter().map(|&neighbor| (neighbor, 1.0));
    let nn = execution
        .run_interruptible(|_| Ok(CsrMatrix::from_rows(shape.0, shape.0, list_edges).transpose()))?;
    let nn = to_r_slots(execution, nn)?;
    let latent_shape = (shape.0, latent.ncols());
    let get_latent = move |row: usize, column: usize| f64::from(latent[[rows[row] as usize, column]]);
    let get_distance = move |row: usize, rank: usize| match rank {
        0 => 0.0,
        _ => f64::from(distances[[rows[row] as usize, rank - 1]].sqrt()),
    };
    Ok(list!(
        latent = build_r_matrix(execution, latent_shape, get_latent)?,
        distances = build_r_matrix(execution, shape, get_distance)?,
        indices = build_r_matrix(execution, shape, move |row, rank| neighbors[[row, rank]] as i32 + 1)?,
        nn = nn,
        snn = snn
    ))
}

/// The slots of a `dgCMatrix` that holds the transpose of `matrix`.
fn to_r_slots(execution: &Execution, matrix: CsrMatrix) -> Result<List> {
    if i32::try_from(matrix.entry_count()).is_err() {
        return Err(Error::Input(format!(
            "The graph has {} edges, and R's sparse matrices hold at most 2^31 - 1. Use fewer `neighbours`, or \
             `return.graph = FALSE`.",
            matrix.entry_count()
        )));
    }
    let mut indptr = vec![0];
    (0..matrix.nrows()).for_each(|row| indptr.push(indptr[row] + matrix.row(row).len() as i32));
    let [mut indices, mut values] =
        [Rtype::Integers, Rtype::Doubles].map(|r_type| allocate_vector(r_type, matrix.entry_count()));
    let mut remaining_indices: &mut [i32] = indices.as_typed_slice_mut().expect("the type matches");
    let mut remaining_values: &mut [f64] = values.as_typed_slice_mut().expect("the type matches");
    let split_task = |first: usize| {
        let rows = first..matrix.nrows().min(first + ROWS_PER_TASK);
        let length = (indptr[rows.end] - indptr[rows.start]) as usize;
        (rows, remaining_indices.split_off_mut(..length).zip(remaining_values.split_off_mut(..length)))
    };
    let tasks = Vec::from_iter((0..matrix.nrows()).step_by(ROWS_PER_TASK).map(split_task));
    execution.run_interruptible(|_| {
        tasks.into_par_iter().for_each(|(rows, slots)| {
            let (indices, values) = slots.expect("the lengths sum to the entry count");
            for ((index, value), entry) in
                indices.iter_mut().zip(values).zip(rows.flat_map(|row| matrix.row(row)))
            {
                (*index, *value) = (entry.0 as i32, entry.1.into());
            }
        });
        Ok(())
    })?;
    Ok(list!(i = indices, p = indptr, x = values))
}
