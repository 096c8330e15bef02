//! The parity checks of normalization, and of sums over cells.

use compute::counts::*;
use compute::*;
use ndarray::Array2;

use super::{ParityRun, Shape};

const NORMALIZATIONS: [Normalization; 6] = {
    use Normalization::*;
    [LogNormalize, Clr, Log, TfIdf, Identity, LogProfile]
};

impl<B: Backend> ParityRun<'_, B> {
    /// Cells alternate between sparse and dense layers, and some have none. Two layers have reversed rows, of which
    /// one is unused.
    pub(super) fn check_counts(&mut self, (cell_count, _, feature_count): Shape) -> Result<()> {
        let draws = random::draw_normal(&mut self.rng, (cell_count, feature_count), 1.5);
        let dense = Vec::from_iter(draws.iter().map(|&x| f64::from(x.exp().floor())));
        let (mut indptr, mut rows, mut values) = (vec![0], Vec::new(), Vec::new());
        for cell in dense.chunks(feature_count) {
            let entries = (0..).zip(cell).filter(|entry| *entry.1 != 0.0);
            for (row, &value) in entries {
                rows.push(row);
                values.push(value);
            }
            indptr.push(rows.len() as i32);
        }
        let build_layer = |view, feature_of_row| Layer {
            source: LayerSource::Memory(view),
            feature_of_row,
            unmeasured: Vec::new(),
        };
        let features = Vec::from_iter(0..feature_count as u32);
        let reversed = Vec::from_iter(features[1..].iter().rev().copied().chain([UNUSED]));
        let sparse = MatrixView::Sparse { indptr: &indptr, rows: &rows, values: &values };
        let layers = &[
            build_layer(sparse, reversed.clone()),
            build_layer(MatrixView::Dense { rows: feature_count, values: &dense }, reversed),
            build_layer(sparse, features.clone()),
        ];
        let locate = |column: u32| (column % 7 != 4).then_some(CellLocation { layer: column % 3, column });
        let columns = (0..cell_count as u32).map(locate).collect();
        let counts =
            self.backend.upload_counts(CellBlock { feature_count, layers, columns, blocks: Vec::new() })?;

        let (means, limits) =
            (&vec![1.25; feature_count], &Vec::from_iter(features.iter().map(|&x| 2.5 + (x % 3) as f32)));
        let (all_cells, some_cells) =
            (Vec::from_iter(0..cell_count), Vec::from_iter((0..cell_count).step_by(2)));
        for (cells, terms) in [
            (&all_cells, FeatureTerms::Moments),
            (&some_cells, FeatureTerms::Log1p),
            (&all_cells, FeatureTerms::ExcessSquares { means, limits }),
        ] {
            self.record_sums("sum_features", self.backend.sum_features(&counts, cells, terms)?);
        }
        let selected = Vec::from_iter(features.iter().copied().filter(|feature| feature % 3 != 1));
        let factors = Vec::from_iter(selected.iter().map(|&feature| 0.5 + (feature % 4) as f32));
        for normalization in NORMALIZATIONS {
            let scaling = ColumnScaling { multipliers: &factors, limits: &limits[..factors.len()] };
            let transform = CountTransform {
                normalization,
                target_depth: 100.0,
                size_weights: features.iter().map(|feature| (feature % 5) as f32 / 4.0).collect(),
                size_corrections: vec![1.0, 1.5, 0.7],
                features: selected.clone(),
                column_factors: (normalization == Normalization::TfIdf).then(|| factors.clone()),
                scaling: (normalization == Normalization::Log).then_some(scaling),
            };
            self.record_sparse("normalize_counts", self.backend.normalize_counts(&counts, &transform)?)?;
            if normalization == Normalization::Clr {
                self.record("compute_cell_sizes", &[&self.backend.compute_cell_sizes(&counts, &transform)?])?;
                let sums =
                    self.backend.sum_cell_groups(&counts, &transform, &[&some_cells, &[], &all_cells])?;
                self.record("sum_cell_groups", &[&sums])?;
                // A normalized matrix has gaps between its rows on a GPU.
                let (normalized, right) =
                    (self.backend.normalize_counts(&counts, &transform)?, self.draw_normal(cell_count, 3)?);
                let mut product = self.backend.zeros(selected.len(), 3)?;
                self.backend.spmm(&mut product, GemmOperand::Transposed(&normalized), &right);
                self.record("spmm", &[&product])?;
            }
        }
        Ok(())
    }

    pub(super) fn check_sparse_statistics(&mut self, (row_count, _, column_count): Shape) -> Result<()> {
        let sparse = self.draw_sparse(row_count, column_count, 1.0)?;
        self.record_sums("sum_sparse_columns", self.backend.sum_sparse_columns(&sparse)?);
        let [factors, multipliers, limits] =
            [row_count, column_count, column_count].map(|count| self.draw_values(count));
        let columns = ColumnScaling { multipliers: &multipliers, limits: &limits };
        for scaling in [SparseScaling::Rows(&factors), SparseScaling::Columns(columns)] {
            self.record_sparse("scale_sparse", self.backend.scale_sparse(sparse.clone(), scaling)?)?;
        }
        Ok(())
    }

    /// Each of the two terms is compared on its own scale.
    fn record_sums(&mut self, operation: &'static str, sums: Vec<[f64; 2]>) {
        for term in 0..2 {
            let column = Array2::from_shape_fn((sums.len(), 1), |(index, _)| sums[index][term] as f32);
            self.results.push((operation, column));
        }
    }
}
