//! Aligns each batch of query cells with the reference, in all its modalities at once.

use compute::random::create_rng;
use compute::rows::average_groups;
use compute::{Backend, Result};
use ml::cluster::{KmeansOptions, fit_kmeans};
use ndarray::Array2;

use super::space::{Points, ReferenceSpace};
use crate::integrate::QueryAlignment;

const CLUSTER_STREAM: u64 = 0x6d61_7070;
const MAX_CLUSTER_COUNT: usize = 128;

/// Subtracts from the rows of each of `batches` its offset from the reference.
pub fn align_batches<B: Backend>(
    space: &ReferenceSpace<B>,
    cells: &mut Points,
    batches: &[Vec<usize>],
) -> Result<()> {
    let points = space.join_modalities(&space.points.components);
    let count = (points.nrows().isqrt() * 5 / 4).min(points.nrows().div_ceil(8)).min(MAX_CLUSTER_COUNT);
    let (mut centroids, clusters) = fit_kmeans(
        space.context,
        points.view(),
        count,
        &KmeansOptions::default(),
        &mut create_rng(0, CLUSTER_STREAM),
    )?;
    centroids.rows_mut().into_iter().for_each(|mut row| row /= row.dot(&row).sqrt().max(1e-20));
    let (_, sizes) = average_groups(points.view(), &clusters, count);
    let fractions = &sizes / sizes.sum();
    let list_scores = |points: &Points| {
        Vec::from_iter(
            space
                .modalities
                .iter()
                .map(|&modality| points.compute_scores(modality, space.get_encoder(modality))),
        )
    };
    let average_clusters = |scores: Array2<f32>| average_groups(scores.view(), &clusters, count).0;
    let cluster_means = Vec::from_iter(list_scores(&space.points).into_iter().map(average_clusters));
    let mut all_scores = list_scores(cells);
    for rows in batches {
        let mut sample = cells.select(&QueryAlignment::sample_rows(rows));
        let scores = list_scores(&sample);
        let fit_offsets = |alignment: &QueryAlignment| {
            let pairs = scores.iter().zip(&cluster_means);
            Vec::from_iter(pairs.map(|(scores, means)| alignment.fit_offset(scores.view(), means.view())))
        };
        let locate = |alignment: Option<&QueryAlignment>| {
            for ((&modality, scores), offset) in
                space.modalities.iter().zip(&scores).zip(alignment.into_iter().flat_map(fit_offsets))
            {
                sample.replace_scores(modality, space.get_encoder(modality), &(scores - &offset));
            }
            space.join_modalities(&sample.components)
        };
        let alignment =
            QueryAlignment::fit(space.context.use_cpu(), (centroids.view(), fractions.view()), locate)?;
        for (scores, offset) in all_scores.iter_mut().zip(alignment.iter().flat_map(fit_offsets)) {
            rows.iter().for_each(|&row| scores.row_mut(row).scaled_add(-1.0, &offset));
        }
    }
    for (&modality, scores) in space.modalities.iter().zip(&all_scores) {
        cells.replace_scores(modality, space.get_encoder(modality), scores);
    }
    Ok(())
}
