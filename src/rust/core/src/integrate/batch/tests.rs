use ndarray::{Array2, s};
use proptest::prelude::*;

use super::Design;
use super::simulation::*;
use crate::integrate::Components;
use crate::testing::*;

/// Applies a gain and an offset to the cells of batch one.
fn add_batch_effect(components: &mut Components, batches: &[u32], seed: u64) {
    let (gains, offset) = ((draw_noise(seed, 1, RANK) * 0.2).exp(), draw_noise(seed + 1, 1, RANK) * 0.25);
    for (mut row, _) in components.values.rows_mut().into_iter().zip(batches).filter(|cell| *cell.1 == 1) {
        row *= &gains.row(0);
        row += &offset.row(0);
    }
}

fn alternate_batches(cell_count: usize) -> Vec<u32> {
    (0..cell_count as u32).map(|cell| cell % 2).collect()
}

proptest! {
    #![proptest_config(seeded_config!(6))]

    #[test]
    fn shared_types_meet_and_a_type_of_one_batch_stays_apart(seed in 0..1000u64) {
        let batches = alternate_batches(1600);
        // Batch zero has types 0 to 4 equally, and batch one is mostly type 0, with no type 4.
        let types: Vec<usize> = (0..1600).map(|cell| if cell % 2 == 0 { cell / 2 % 5 } else { (cell / 2 % 8usize).saturating_sub(4) }).collect();
        let mut components = simulate_components(seed, &types);
        add_batch_effect(&mut components, &batches, seed);
        let corrected = run_correction(&components, &make_design(&batches), 1.0);
        for cell_type in 0..4 {
            let select = |batch: u32| { let (types, batches) = (&types, &batches); move |cell: usize| types[cell] == cell_type && batches[cell] == batch };
            prop_assert!(compute_gap(&corrected, select(0), select(1)) < 0.08);
            prop_assert!(compute_gap(&corrected, |cell| types[cell] == 4, select(1)) > 1.2);
        }
    }

    #[test]
    fn random_labels_change_nothing(batch_count in 2..200u32, seed in 0..1000u64) {
        let components = simulate_components(seed, &Vec::from_iter((0..1500).map(|cell| cell % 5)));
        let batches: Vec<u32> = (0..1500).map(|cell| compute::random::hash_counter(1, cell) % batch_count).collect();
        prop_assert_eq!(run_correction(&components, &make_design(&batches), 1.0).values, components.values);
    }
}

#[test]
fn a_covariate_is_removed_by_its_slope_within_batches() {
    let batches = alternate_batches(1000);
    let expected = simulate_components(1, &Vec::from_iter((0..1000).map(|cell| cell / 2 % 3)));
    // The covariate differs between the batches, and so does component 5, for another reason.
    let covariate = draw_noise(2, 1000, 1)
        + Array2::from_shape_fn((1000, 1), |(cell, _)| 2.0 * batches[cell] as f32 - 1.0);
    let mut components = expected.clone();
    components.values.column_mut(3).scaled_add(0.7, &covariate.column(0));
    components.values.slice_mut(s![1..;2, 5]).mapv_inplace(|x| x + 3.0);
    let corrected = run_correction(
        &components,
        &Design { covariates: Some(covariate * 50.0), ..make_design(&batches) },
        0.0,
    );
    assert_close(corrected.values.slice(s![.., 3..4]), expected.values.slice(s![.., 3..4]), 0.2);
    assert_close(corrected.values.slice(s![.., 5..6]), components.values.slice(s![.., 5..6]), 0.02);
}

#[test]
fn the_result_ignores_thread_count_and_batch_numbers_and_scales_with_strength() {
    let batches = alternate_batches(3000);
    let mut components = simulate_components(1, &Vec::from_iter((0..3000).map(|cell| cell / 2 % 4)));
    add_batch_effect(&mut components, &batches, 3);
    let full = with_threads(1, || run_correction(&components, &make_design(&batches), 1.0).values);
    let swapped: Vec<u32> = batches.iter().map(|batch| 1 - batch).collect();
    assert_eq!(with_threads(3, || run_correction(&components, &make_design(&swapped), 1.0).values), full);
    let half = run_correction(&components, &make_design(&batches), 0.5).values;
    assert_close(half.view(), ((full + &components.values) / 2.0).view(), 1e-5);
}

#[test]
fn a_missing_modality_stays_zero_and_its_cells_are_aligned_by_the_other() {
    let batches = alternate_batches(1200);
    let types: Vec<usize> = (0..1200).map(|cell| cell / 2 % 3).collect();
    let mut components = simulate_components(1, &types);
    add_batch_effect(&mut components, &batches, 3);
    components.values.slice_mut(s![1..;2, RANK / 2..]).fill(0.0);
    components.present.slice_mut(s![1..;2, 1]).fill(false);
    components.imputation_variance.slice_mut(s![1..;2, 1]).fill(1.0);
    let mut corrected = run_correction(&components, &make_design(&batches), 1.0);
    assert_close(corrected.block(1), components.block(1), 1e-3);
    corrected.values.slice_mut(s![.., RANK / 2..]).fill(0.0);
    assert!(compute_gap(&corrected, |cell| cell % 6 == 0, |cell| cell % 6 == 1) < 0.08);
}
