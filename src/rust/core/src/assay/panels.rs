use ndarray::Array2;

use super::{Assay, CellBlock, CellLocation, Layer};

/// Which features each cell was measured on. Cells with the same features share a panel.
#[derive(Clone, Debug)]
pub struct Panels {
    /// Panels x features.
    pub measured: Array2<bool>,
    pub panel_of_cell: Vec<u32>,
}

impl Panels {
    pub fn from_cells(cells: &CellBlock, features: &[u32]) -> Self {
        Self::from_layers(cells.layers, cells.feature_count, cells.columns.iter().copied(), features)
    }

    pub fn from_assay(assay: &Assay, cells: impl Iterator<Item = usize> + Clone, features: &[u32]) -> Self {
        Self::from_layers(&assay.layers, assay.feature_count, cells.map(|cell| assay.columns[cell]), features)
    }

    /// The panels are in an order that does not depend on how the cells are split into layers.
    fn from_layers(
        layers: &[Layer],
        feature_count: usize,
        locations: impl Iterator<Item = Option<CellLocation>> + Clone,
        features: &[u32],
    ) -> Self {
        let pattern = |layer: &Layer| {
            let measured = layer.build_measured_mask(feature_count);
            features.iter().map(|&f| measured[f as usize]).collect()
        };
        let mut patterns: Vec<Vec<bool>> = layers.iter().map(pattern).collect();
        let absent = patterns.len();
        patterns.push(vec![false; features.len()]);
        let layer_of_cell = || locations.clone().map(|at| at.map_or(absent, |at| at.layer as usize));
        let mut used = vec![false; patterns.len()];
        layer_of_cell().for_each(|layer| used[layer] = true);
        let mut distinct: Vec<_> =
            (patterns.iter().zip(used)).filter_map(|(p, used)| used.then_some(p)).collect();
        distinct.sort();
        distinct.dedup();
        let panel_of_layer: Vec<u32> = (patterns.iter())
            .map(|pattern| distinct.partition_point(|other| *other < pattern) as u32)
            .collect();
        Self {
            measured: Array2::from_shape_fn((distinct.len(), features.len()), |(p, f)| distinct[p][f]),
            panel_of_cell: layer_of_cell().map(|layer| panel_of_layer[layer]).collect(),
        }
    }

    /// The panels of all the assay's cells.
    pub fn from_all_cells(assay: &Assay, features: &[u32]) -> Self {
        Self::from_assay(assay, 0..assay.columns.len(), features)
    }

    /// Whether the panel has some of the features, but not all. Cells that lack the modality have none.
    pub fn is_partial(&self, panel: usize) -> bool {
        let measured = self.measured.row(panel);
        measured.iter().any(|&is_measured| is_measured != measured[0])
    }

    pub fn list_cells(&self, panel: usize) -> Vec<usize> {
        (0..self.panel_of_cell.len()).filter(|&cell| self.panel_of_cell[cell] as usize == panel).collect()
    }

    pub fn count(&self) -> usize {
        self.measured.nrows()
    }

    pub fn is_complete(&self) -> bool {
        self.measured.iter().all(|&measured| measured)
    }

    /// The number of cells that each feature was measured in.
    pub fn count_cells_per_feature(&self) -> Vec<f64> {
        let mut sizes = vec![0.0; self.count()];
        self.panel_of_cell.iter().for_each(|&panel| sizes[panel as usize] += 1.0);
        let count = |feature: ndarray::ArrayView1<bool>| {
            let panels = feature.into_iter().zip(&sizes);
            panels.filter_map(|(&measured, size)| measured.then_some(size)).sum()
        };
        self.measured.columns().into_iter().map(count).collect()
    }

    /// Ones where measured and zeros elsewhere.
    pub fn mask(&self) -> Array2<f32> {
        self.measured.mapv(f32::from)
    }
}
