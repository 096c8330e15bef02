use ndarray::s;
use proptest::prelude::*;

use crate::counts::{ColumnScaling, SparseScaling};
use crate::testing::*;
use crate::*;

proptest! {
    #![proptest_config(seeded_config!(16))]

    #[test]
    fn affine_maps_change_only_their_rows_and_columns(row_count in 1..1200usize, width in 1..40usize, seed in 0..99u64) {
        let (values, matrix, offsets) = (draw_noise(seed, row_count, width + 2), draw_noise(1, width, width), draw_noise(2, 2, width));
        let maps = [(Some(matrix.clone()), 0), (None, 1)].map(|(matrix, row)| AffineMap { matrix, offset: offsets.row(row).to_owned() });
        let groups = Vec::from_iter((0..row_count).map(|row| [0, 1, NO_GROUP][row % 3]));
        let (mut actual, mut expected) = (upload_dense(&values), to_f64(&values));
        Cpu.apply_affine_maps(&mut actual, 1..width + 1, &maps, &groups).unwrap();
        for (mut row, group) in expected.slice_mut(s![.., 1..=width]).rows_mut().into_iter().zip(groups) {
            if group == 0 {
                let product = row.dot(&to_f64(&matrix));
                row.assign(&product);
            }
            if group != NO_GROUP {
                row += &to_f64(&offsets).row(group as usize);
            }
        }
        assert_close(actual.view(), expected.view(), 1e-5);
    }

    #[test]
    fn sparse_scaling_matches_dense(row_count in 1..700usize, column_count in 1..50usize, seed in 0..99u64) {
        let values = draw_noise(seed, row_count, column_count).mapv(|x| x.max(0.0));
        let (factors, columns) = (draw_noise(1, row_count, 1).abs(), draw_noise(2, 2, column_count).abs());
        let [multipliers, limits] = [0, 1].map(|row| columns.row(row).to_vec());
        let sparse = Cpu.scale_sparse(upload_sparse(&values), SparseScaling::Rows(factors.as_slice().unwrap())).unwrap();
        let sparse = Cpu.scale_sparse(sparse, SparseScaling::Columns(ColumnScaling { multipliers: &multipliers, limits: &limits })).unwrap();
        let mut expected = to_f64(&values) * to_f64(&factors) * to_f64(&columns).row(0);
        expected.zip_mut_with(&columns.row(1), |value, &limit| *value = value.min(limit.into()));
        assert_close(to_dense(&sparse).view(), expected.view(), 1e-6);
    }
}
