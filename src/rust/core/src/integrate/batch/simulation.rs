//! Simulated components, for this module's tests.

use compute::random::create_rng;
use compute::{Cpu, MatrixBackend};
use ndarray::{Axis, s};

use super::{BatchReport, Design, correct_batches};
use crate::encoder::EncodedCells;
use crate::integrate::Components;
use crate::testing::*;

pub const RANK: usize = 12;

/// Cells whose type `t` is raised along component `t`, as two modalities of `RANK / 2` components.
pub fn simulate_components(seed: u64, types: &[usize]) -> Components {
    let mut values = draw_noise(seed, types.len(), RANK) * 0.15;
    types.iter().enumerate().for_each(|(cell, &cell_type)| values[[cell, 2 * cell_type]] += 1.4);
    values -= &values.mean_axis(Axis(0)).unwrap();
    let build_block = |start: usize| EncodedCells {
        scores: Cpu.upload(values.slice(s![.., start..start + RANK / 2])).unwrap(),
        counts: Vec::new(),
        present: vec![true; types.len()],
    };
    Components::new(&Cpu, vec![build_block(0), build_block(RANK / 2)]).unwrap().download(&Cpu).unwrap()
}

/// Adds to each batch's cells a random offset, with this `deviation` in each component.
pub fn add_offsets(components: &mut Components, batches: &[u32], seed: u64, deviation: f32) {
    let offsets = draw_noise(seed + 1, Design::count_levels(batches), RANK) * deviation;
    components.values += &compute::rows::gather_rows(offsets.view(), batches);
}

pub fn run_with_report(components: &Components, design: &Design, strength: f32) -> (Components, BatchReport) {
    let mut corrected = components.clone().upload(&Cpu).unwrap();
    let model =
        correct_batches(get_cpu_context(), &mut corrected, design, strength, &mut create_rng(1, 0)).unwrap();
    (corrected.download(&Cpu).unwrap(), model.map(|model| model.report).unwrap_or_default())
}

pub fn run_correction(components: &Components, design: &Design, strength: f32) -> Components {
    run_with_report(components, design, strength).0
}

pub fn make_design(batches: &[u32]) -> Design {
    Design { batches: vec![batches.to_vec()], ..Design::default() }
}

/// The distance between the means of two sets of cells.
pub fn compute_gap(
    components: &Components,
    first: impl Fn(usize) -> bool,
    second: impl Fn(usize) -> bool,
) -> f32 {
    let compute_mean = |is_member: &dyn Fn(usize) -> bool| {
        let cells: Vec<usize> = (0..components.cell_count()).filter(|&cell| is_member(cell)).collect();
        components.values.select(Axis(0), &cells).mean_axis(Axis(0)).unwrap()
    };
    (compute_mean(&first) - compute_mean(&second)).pow2().sum().sqrt()
}
