//! The parity check of the layout gradient.

use compute::*;

use super::{ParityRun, Shape};

impl<B: Backend> ParityRun<'_, B> {
    pub(super) fn check_layout(&mut self, (row_count, column_count, fixed_count): Shape) -> Result<()> {
        let (column_count, anchor_count) = (column_count.min(128), fixed_count.min(11));
        let moving = self.draw_normal(row_count, column_count)?;
        let fixed = self.draw_normal(fixed_count, column_count)?;
        let mut gradient = self.draw_normal(row_count, column_count)?;
        let pairs = LayoutPairs {
            graph: self.draw_sparse(row_count, fixed_count, 1.0)?,
            anchors: self.draw_indices(anchor_count, fixed_count)?,
            anchor_distances: self.draw_positive(anchor_count, row_count)?,
        };
        // Each term is checked alone, so that a large one cannot hide an error in a small one.
        let attraction =
            LayoutLossWeights { repulsion_epsilon: 0.5, key: 77, ..LayoutLossWeights::default() };
        let disabled = LayoutLossWeights { min_squared_distance: f32::MAX, ..attraction };
        for weights in [
            attraction,
            LayoutLossWeights {
                wide_attraction: 0.7,
                wide_precision: 0.1,
                min_squared_distance: 0.09,
                ..attraction
            },
            LayoutLossWeights { repulsion: 900.0, sample_count: 13, ..disabled },
            LayoutLossWeights { stress: 0.2, ..disabled },
        ] {
            self.backend.compute_layout_gradient(&mut gradient, &moving, &fixed, &pairs, weights);
            self.record("compute_layout_gradient", &[&gradient])?;
        }
        Ok(())
    }
}
