//! The sample of cells on which a correction is fitted.

use compute::random::Rng;
use ndarray::ArrayView2;
use rand::seq::SliceRandom;

use super::design::Groups;

/// The sample has about this many cells, or `MIN_GROUP_SIZE` for each group if that is more. Higher values resolve
/// rarer types, and cost time.
const SAMPLE_SIZE: usize = 12_000;
const MIN_GROUP_SIZE: usize = 200;

pub struct GroupSample {
    /// The sampled cells, in random order. A row is an index into these.
    pub cells: Vec<usize>,
    /// The rows of each group, in increasing order.
    pub rows_of_group: Vec<Vec<usize>>,
}

impl GroupSample {
    /// Leaves out the cells that have no modality. `present` is cells x modalities.
    pub fn draw(groups: &Groups, present: ArrayView2<bool>, rng: &mut Rng) -> Self {
        let get_group = |cell: usize| groups.group_of_cell[cell] as usize;
        let mut cells =
            Vec::from_iter((0..present.nrows()).filter(|&cell| present.row(cell).iter().any(|&x| x)));
        cells.shuffle(rng);
        let max_size = (SAMPLE_SIZE / groups.count_groups()).max(MIN_GROUP_SIZE);
        let mut sizes = vec![0; groups.count_groups()];
        cells.retain(|&cell| {
            sizes[get_group(cell)] += 1;
            sizes[get_group(cell)] <= max_size
        });
        // The cells of large groups would otherwise all come first.
        cells.shuffle(rng);
        let mut rows_of_group = vec![Vec::new(); groups.count_groups()];
        cells.iter().enumerate().for_each(|(row, &cell)| rows_of_group[get_group(cell)].push(row));
        Self { cells, rows_of_group }
    }
}
