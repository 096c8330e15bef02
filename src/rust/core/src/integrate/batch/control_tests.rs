//! Designs in which a correction must invent nothing and erase nothing.

use compute::random::create_rng;
use ndarray::{Array1, Array2, Axis, s};
use proptest::prelude::*;

use super::simulation::*;
use super::{Design, QueryAlignment};
use crate::testing::*;

/// Each cell's type and batch, from each batch's cell count in each type.
fn list_cells(counts: &[&[usize]]) -> (Vec<usize>, Vec<u32>) {
    let list_batch = |(batch, counts): (u32, &&[usize])| {
        Vec::from_iter(
            counts.iter().enumerate().flat_map(|(cell_type, &count)| vec![(cell_type, batch); count]),
        )
    };
    (0..).zip(counts).flat_map(list_batch).unzip()
}

/// Twelve donors of three types, with offsets of their own. `effect` is added to the cells of type zero in the odd
/// donors.
fn simulate_donors(seed: u64, effect: f32) -> (crate::integrate::Components, Vec<usize>, Vec<u32>) {
    let (types, donors) = list_cells(&[&[40, 40, 40][..]; 12]);
    let mut cells = simulate_components(seed, &types);
    add_offsets(&mut cells, &donors, seed, 0.08);
    for cell in (0..types.len()).filter(|&cell| types[cell] == 0 && donors[cell] % 2 == 1) {
        cells.values[[cell, 1]] += effect;
    }
    (cells, types, donors)
}

fn add_condition(batches: &[u32], get_level: impl Fn(usize) -> u32) -> Design {
    Design { conditions: Some((0..batches.len()).map(get_level).collect()), ..make_design(batches) }
}

proptest! {
    #![proptest_config(seeded_config!(8))]

    #[test]
    fn sorted_batches_are_left_as_they_are(seed in 0..1000u64, has_effect: bool) {
        let (types, batches) = list_cells(&[&[300, 0, 0], &[0, 300, 0], &[0, 0, 200]]);
        let mut cells = simulate_components(seed, &types);
        add_offsets(&mut cells, &batches, seed, 0.08 * f32::from(has_effect));
        let (corrected, report) = run_with_report(&cells, &make_design(&batches), 1.0);
        prop_assert_eq!(corrected.values, cells.values);
        for (index, level) in (0..).zip(report.levels) {
            prop_assert!(level.component == index && level.shared_fraction < 0.01 && level.displacement == 0.0);
        }
    }

    #[test]
    fn private_types_stay_apart_when_a_tenth_of_the_cells_is_shared(seed in 0..1000u64, has_effect: bool) {
        let (types, batches) = list_cells(&[&[50, 450, 0], &[50, 0, 450]]);
        let mut cells = simulate_components(seed, &types);
        add_offsets(&mut cells, &batches, seed, 0.06 * f32::from(has_effect));
        let corrected = run_correction(&cells, &make_design(&batches), 1.0);
        prop_assert!(compute_gap(&corrected, |i| types[i] == 1, |i| types[i] == 2) > 1.6);
        let select_shared = |batch: u32| { let (types, batches) = (&types, &batches); move |i: usize| types[i] == 0 && batches[i] == batch };
        let [before, after] = [&cells, &corrected].map(|cells| compute_gap(cells, select_shared(0), select_shared(1)));
        prop_assert!(after <= before);
    }

    #[test]
    fn a_time_course_keeps_its_length(seed in 0..1000u64, has_effect: bool) {
        let stages = Vec::from_iter((0..1200).map(|cell| cell / 300));
        let mut cells = simulate_components(seed, &[0; 1200]);
        cells.values.column_mut(0).scaled_add(1.0, &Array1::linspace(-2.0, 2.0, 1200));
        add_offsets(&mut cells, &stages, seed, 0.06 * f32::from(has_effect));
        let corrected = run_correction(&cells, &make_design(&stages), 1.0);
        prop_assert!(compute_gap(&corrected, |i| stages[i] == 0, |i| stages[i] == 3) > 2.4);
    }

    #[test]
    fn distant_studies_meet_when_the_batches_are_their_samples(seed in 0..1000u64, sample_count in 2..12u32) {
        let (types, studies) = list_cells(&[&[300, 200, 100], &[100, 200, 300]]);
        let samples = Vec::from_iter((0..).zip(&studies).map(|(cell, study)| 2 * (cell % sample_count) + study));
        let mut cells = simulate_components(seed, &types);
        add_offsets(&mut cells, &studies, seed, 0.25);
        let corrected = run_correction(&cells, &make_design(&samples), 1.0);
        for cell_type in 0..3 {
            let select = |study: u32| { let (types, studies) = (&types, &studies); move |i: usize| types[i] == cell_type && studies[i] == study };
            prop_assert!(compute_gap(&corrected, select(0), select(1)) < 0.08);
        }
    }

    #[test]
    fn a_condition_of_one_type_is_restored_in_that_type(seed in 0..1000u64) {
        let (cells, types, donors) = simulate_donors(seed, 0.5);
        let compute_effect = |design: &Design, cell_type: usize| {
            let select = |level: u32| { let (types, donors) = (&types, &donors); move |i: usize| types[i] == cell_type && donors[i] % 2 == level };
            compute_gap(&run_correction(&cells, design, 1.0), select(0), select(1))
        };
        let design = add_condition(&donors, |cell| donors[cell] % 2);
        prop_assert!(compute_effect(&design, 0) > 0.35);
        prop_assert!(compute_effect(&design, 1) < 0.2);
    }
}

#[test]
fn random_conditions_rarely_change_the_result() {
    let is_changed = |&seed: &u64| {
        let (cells, _, donors) = simulate_donors(seed, 0.0);
        let design = add_condition(&donors, |cell| donors[cell] % (2 + seed as u32 % 2));
        run_correction(&cells, &design, 1.0).values
            != run_correction(&cells, &make_design(&donors), 1.0).values
    };
    assert!((0..20).filter(is_changed).count() <= 3);
}

#[test]
fn a_condition_within_batches_is_kept_whole() {
    let (types, batches) = list_cells(&[&[200, 200, 200], &[200, 200, 200]]);
    // The first batch is 10% treated, and the second 90%.
    let is_treated = |cell: usize| cell.is_multiple_of(10) == (batches[cell] == 0);
    let mut cells = simulate_components(1, &types);
    (0..1200).filter(|&cell| is_treated(cell)).for_each(|cell| cells.values[[cell, 1]] += 0.4);
    cells.values.slice_mut(s![600.., 3]).mapv_inplace(|x| x + 0.4);
    let corrected = run_correction(&cells, &add_condition(&batches, |cell| is_treated(cell).into()), 1.0);
    assert!((compute_gap(&corrected, is_treated, |cell| !is_treated(cell)) - 0.4).abs() < 0.08);
    assert!(
        compute_gap(
            &corrected,
            |cell| is_treated(cell) && cell < 600,
            |cell| is_treated(cell) && cell >= 600
        ) < 0.12
    );
}

/// The offset of a query of `types`, with a gain and `offset`, from a reference of types 0 to 3.
fn align_query(types: &[usize], offset: &Array1<f32>) -> Option<Array1<f32>> {
    let reference_types = Vec::from_iter((0..100).map(|cluster| cluster % 4));
    let all_cells = simulate_components(1, &[&reference_types[..], types].concat()).values;
    let all_cells = &all_cells - &all_cells.slice(s![..100, ..]).mean_axis(Axis(0)).unwrap();
    let (means, query) = all_cells.view().split_at(Axis(0), 100);
    let query =
        query.select(Axis(0), &QueryAlignment::sample_rows(&Vec::from_iter(0..types.len()))) * 0.7 + offset;
    let normalize =
        |values: Array2<f32>| &values / &values.pow2().sum_axis(Axis(1)).sqrt().insert_axis(Axis(1));
    let fit_offset = |alignment: &QueryAlignment| alignment.fit_offset(query.view(), means);
    let locate = |alignment: Option<&QueryAlignment>| {
        normalize(alignment.map_or(query.clone(), |alignment| &query - &fit_offset(alignment)))
    };
    let (directions, fractions) = (normalize(means.to_owned()), Array1::from_elem(100, 0.01));
    QueryAlignment::fit(get_cpu_context(), (directions.view(), fractions.view()), locate)
        .unwrap()
        .as_ref()
        .map(fit_offset)
}

#[test]
fn a_query_loses_its_offset_whatever_its_composition_unless_it_shares_no_type() {
    let offset = compute::random::draw_normal(&mut create_rng(2, 0), (1, RANK), 0.12).remove_axis(Axis(0));
    let compute_norm = |values: Array1<f32>| values.dot(&values).sqrt();
    let (types, _) = list_cells(&[&[400, 100, 100]]);
    assert!(
        compute_norm(align_query(&types, &offset).unwrap() - &offset) < 0.3 * compute_norm(offset.clone())
    );
    // A sorted query with no offset may only move along its own direction, which normalization undoes.
    let direction =
        Array1::from_shape_fn(RANK, |i| f32::from(i == 4) - f32::from(i < 8 && i.is_multiple_of(2)) / 4.0);
    let actual = align_query(&[2; 300], &(&offset * 0.0)).unwrap_or_else(|| &offset * 0.0);
    assert!(compute_norm(&actual - &direction * (actual.dot(&direction) / direction.dot(&direction))) < 0.08);
    assert_eq!(align_query(&[5; 300], &offset), None);
}
