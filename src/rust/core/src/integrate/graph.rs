//! Sparse graphs from nearest neighbors.

use compute::CsrMatrix;
use compute::rows::prefetch_rows;
use ndarray::ArrayView2;

/// The union of the edges of the square matrix `directed` and of its transpose, with sorted columns.
/// `merge_weights` gets the one or two directed edges of each pair.
pub fn symmetrize_graph(
    directed: &CsrMatrix,
    merge_weights: impl Fn(&[(u32, f32)]) -> f32 + Send + Sync,
) -> CsrMatrix {
    let cell_count = directed.nrows();
    let incoming = directed.transpose();
    CsrMatrix::build(cell_count, cell_count, Vec::new, |edges, cell, output| {
        directed.row(cell).clone_into(edges);
        edges.extend(incoming.row(cell));
        edges.sort_unstable_by_key(|edge| edge.0);
        output.extend(edges.chunk_by(|a, b| a.0 == b.0).map(|pair| (pair[0].0, merge_weights(pair))));
    })
}

/// The shared-nearest-neighbor graph, as in PhenoGraph: two cells are joined if one is a neighbor of the other,
/// with the Jaccard index of their neighbor sets as the weight. Each row of `neighbors` holds distinct cells,
/// including its own. The edge count is linear in cells even where some cells are hubs.
pub fn build_snn_graph(neighbors: ArrayView2<u32>) -> CsrMatrix {
    let (cell_count, set_size) = neighbors.dim();
    let neighbors = neighbors.as_standard_layout();
    let neighbors = neighbors.as_slice().expect("the layout is standard");
    let get_set = |cell: usize| &neighbors[cell * set_size..][..set_size];
    let allocate_bitset = || vec![0u64; cell_count.div_ceil(64)];
    let directed = CsrMatrix::build(cell_count, cell_count, allocate_bitset, |bitset, cell, output| {
        prefetch_rows(get_set(cell).iter().map(|&neighbor| get_set(neighbor as usize)));
        get_set(cell).iter().for_each(|&member| bitset[member as usize / 64] |= 1 << (member % 64));
        output.extend(get_set(cell).iter().map(|&neighbor| {
            let members = get_set(neighbor as usize).iter();
            let shared_count: u64 =
                members.map(|&member| bitset[member as usize / 64] >> (member % 64) & 1).sum();
            (neighbor, shared_count as f32 / (2 * set_size as u64 - shared_count) as f32)
        }));
        get_set(cell).iter().for_each(|&member| bitset[member as usize / 64] = 0);
    });
    symmetrize_graph(&directed, |edges| edges[0].1)
}
