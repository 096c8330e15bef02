//! The experimental design: what to remove from the cells, and what to keep.

use std::collections::BTreeMap;

use ndarray::Array2;

/// Levels are numbered from zero, and every vector has one entry for each cell.
#[derive(Clone, Debug, Default)]
pub struct Design {
    /// The levels of each batch column.
    pub batches: Vec<Vec<u32>>,
    /// The levels of the condition, whose effect is kept as far as it exceeds the variation between batches.
    pub conditions: Option<Vec<u32>>,
    /// Cells x numeric covariates, whose linear effect is removed.
    pub covariates: Option<Array2<f32>>,
    /// Whether some cells have imputed features. Batches then differ in spread, even if their means coincide.
    pub has_partial_panels: bool,
}

/// The distinct combinations of batch levels and condition. They are numbered in order of first occurrence, so no
/// result depends on the names of the levels or on the order of the columns.
pub struct Groups {
    pub group_of_cell: Vec<u32>,
    /// The first cell of each group, which has the group's levels.
    pub first_cells: Vec<usize>,
}

impl Design {
    /// Whether there is nothing to remove.
    pub fn is_empty(&self) -> bool {
        self.batches.is_empty() && self.covariates.is_none()
    }

    pub fn count_levels(levels: &[u32]) -> usize {
        levels.iter().max().map_or(0, |&last| last as usize + 1)
    }

    pub fn build_groups(&self, cell_count: usize) -> Groups {
        let mut group_of_cell = vec![0; cell_count];
        for levels in self.batches.iter().chain(&self.conditions) {
            group_of_cell = renumber_levels(group_of_cell.into_iter().zip(levels));
        }
        let mut first_cells = Vec::new();
        for (cell, &group) in group_of_cell.iter().enumerate() {
            if group as usize == first_cells.len() {
                first_cells.push(cell);
            }
        }
        Groups { group_of_cell, first_cells }
    }
}

impl Groups {
    pub fn count_groups(&self) -> usize {
        self.first_cells.len()
    }

    /// Each group's level, from each cell's.
    pub fn list_levels(&self, level_of_cell: &[u32]) -> Vec<u32> {
        self.first_cells.iter().map(|&cell| level_of_cell[cell]).collect()
    }
}

/// Numbers the distinct `keys` in order of first occurrence.
pub fn renumber_levels<K: Ord>(keys: impl IntoIterator<Item = K>) -> Vec<u32> {
    let mut numbers = BTreeMap::new();
    let get_number = |key| {
        let next_number = numbers.len() as u32;
        *numbers.entry(key).or_insert(next_number)
    };
    keys.into_iter().map(get_number).collect()
}

/// The connected component of each of `node_count` nodes, numbered in order of first occurrence.
pub fn label_components(node_count: usize, edges: impl IntoIterator<Item = [usize; 2]>) -> Vec<u32> {
    fn find_root(parents: &mut [usize], mut node: usize) -> usize {
        while parents[node] != node {
            parents[node] = parents[parents[node]];
            node = parents[node];
        }
        node
    }
    let mut parents = Vec::from_iter(0..node_count);
    for edge in edges {
        let [first, second] = edge.map(|node| find_root(&mut parents, node));
        parents[first] = second;
    }
    renumber_levels((0..node_count).map(|node| find_root(&mut parents, node)))
}
