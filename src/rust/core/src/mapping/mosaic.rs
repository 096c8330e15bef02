//! Extends the labels of a mosaic reference to the cells of other modalities, such as an unlabeled multiome beside a
//! labeled RNA atlas. A query of the multiome's other modality has only those cells as its neighbors.

use std::collections::BTreeSet;

use compute::cpu::compute_kernel_weights;
use compute::random::create_rng;
use compute::rows::{gather_rows, hstack};
use compute::{Backend, Context, KnnResult, Result};
use ml::neighbors::{IvfIndex, IvfOptions};
use ndarray::{Array1, Axis};

use super::labels::transfer_values;
use super::{Query, UNLABELED};
use crate::integrate::Components;

const VOTER_COUNT: usize = 15;
const PROBE_COUNT: usize = 8;
const INDEX_STREAM: u64 = 0x6d6f_7361;

/// Labels each of the `reference` cells whose combination of modalities no labeled cell has.
pub fn extend_labels<B: Backend>(
    context: Context<B>,
    reference: &Components,
    query: &mut Query,
) -> Result<()> {
    if reference.present.iter().all(|&is_present| is_present) {
        return Ok(());
    }
    for column in &mut query.label_columns {
        let is_labeled = Vec::from_iter(column.labels.iter().map(|&label| label != UNLABELED));
        let Some((cells, knn)) = find_labeled_neighbors(context, reference, &is_labeled)? else { continue };
        for (row, cell) in cells.into_iter().enumerate() {
            let mut votes = Array1::<f32>::zeros(column.class_count);
            for (&other, weight) in
                knn.indices.row(row).iter().zip(compute_kernel_weights(knn.distances.row(row)))
            {
                votes[column.labels[other as usize] as usize] += weight;
            }
            let best = (0..).zip(votes).max_by(|a, b| a.1.total_cmp(&b.1));
            column.labels[cell] = best.map_or(UNLABELED, |vote| vote.0);
        }
    }
    for mut values in query.label_values.columns_mut() {
        let is_labeled = Vec::from_iter(values.iter().map(|value| !value.is_nan()));
        let Some((cells, knn)) = find_labeled_neighbors(context, reference, &is_labeled)? else { continue };
        let means = transfer_values(values.view().insert_axis(Axis(1)), &knn);
        cells.into_iter().zip(means).for_each(|(cell, mean)| values[cell] = mean);
    }
    Ok(())
}

/// The cells to label, and their labeled neighbors in the modalities that labeled cells have.
fn find_labeled_neighbors<B: Backend>(
    context: Context<B>,
    reference: &Components,
    is_labeled: &[bool],
) -> Result<Option<(Vec<usize>, KnnResult)>> {
    let get_modalities = |cell: usize| reference.present.row(cell).to_vec();
    let labeled = Vec::from_iter((0..reference.cell_count()).filter(|&cell| is_labeled[cell]));
    let combinations = BTreeSet::from_iter(labeled.iter().map(|&cell| get_modalities(cell)));
    let cells = Vec::from_iter(
        (0..reference.cell_count()).filter(|&cell| !combinations.contains(&get_modalities(cell))),
    );
    if cells.is_empty() || labeled.is_empty() {
        return Ok(None);
    }
    let modalities = reference.modalities().filter(|&modality| combinations.iter().any(|has| has[modality]));
    let points = hstack(&Vec::from_iter(modalities.map(|modality| reference.block(modality))));
    let (voters, rng) = (gather_rows(points.view(), &labeled), &mut create_rng(0, INDEX_STREAM));
    let index = IvfIndex::new(context, voters.view(), &[points.ncols()], None, &IvfOptions::default(), rng)?
        .relabel(context.backend, &labeled)?;
    let knn =
        index.search(context, gather_rows(points.view(), &cells).view(), None, VOTER_COUNT, PROBE_COUNT)?;
    Ok(Some((cells, knn)))
}
