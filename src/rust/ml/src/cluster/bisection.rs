//! Divisive clustering, which repeatedly bisects the group with the largest sum of squares.

use std::collections::BinaryHeap;

use ndarray::ArrayView2;

/// At most `max_group_count` groups of rows. Distant points get their own groups, however few they are.
pub fn partition_by_bisection(points: ArrayView2<f32>, max_group_count: usize) -> Vec<Vec<usize>> {
    // The bits of non-negative floats have the order of their values.
    let plan_split = |rows: Vec<usize>| {
        let describe_dimension = |dimension: usize| {
            let column = points.column(dimension);
            let values = || rows.iter().map(|&row| f64::from(column[row]));
            let mean = values().sum::<f64>() / rows.len() as f64;
            (values().map(|x| (x - mean).powi(2)).sum::<f64>().abs().to_bits(), dimension, mean.to_bits())
        };
        ((0..points.ncols()).map(describe_dimension).max().unwrap_or_default(), rows)
    };
    let mut heap = BinaryHeap::from([plan_split(Vec::from_iter(0..points.nrows()))]);
    while heap.len() < max_group_count && heap.peek().is_some_and(|((squares, ..), _)| *squares > 0) {
        let ((_, dimension, mean), rows) = heap.pop().expect("the heap is not empty");
        let (lower, upper) =
            rows.into_iter().partition(|&row| f64::from(points[[row, dimension]]) < f64::from_bits(mean));
        heap.extend([lower, upper].map(plan_split));
    }
    heap.into_iter().map(|(_, rows)| rows).filter(|rows| !rows.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use compute::testing::draw_noise;

    proptest::proptest! {
        #![proptest_config(compute::seeded_config!(32))]
        #[test]
        fn groups_partition_the_rows_and_isolate_an_outlier(
            row_count in 1..300usize, dimension_count in 1..4usize, max_group_count in 2..400usize, seed: u64,
        ) {
            let mut points = draw_noise(seed, row_count, dimension_count);
            points[[0, 0]] = 1e5;
            let groups = super::partition_by_bisection(points.view(), max_group_count);
            assert_eq!(groups.len(), max_group_count.min(row_count));
            assert!(groups.contains(&vec![0]));
            let mut rows = groups.concat();
            rows.sort_unstable();
            assert_eq!(rows, Vec::from_iter(0..row_count));
        }
    }
}
