//! The pipeline from counts keeps its matrices on the device, and gives the CPU's results.

use compute::counts::UNUSED;
use compute::cuda::Statistics;
use compute::random::{create_rng, draw_normal};
use compute::{Context, Cpu, Cuda, Progress};
use ndarray::Array2;
use neuromdavis_core::embedding::{CellSubset, EmbeddingOptions, project_cells};
use neuromdavis_core::integrate::{Components, Design, correct_batches};

use crate::counts::Counts;
use crate::models::Model;
use crate::open_emulated;
use crate::pipeline::*;

fn simulate_counts(cell_count: usize, depth: usize) -> [Counts; 2] {
    [Counts::simulate(cell_count, 300, depth), Counts::simulate(cell_count, 25, 200)]
}

fn reverse_rows(counts: &Counts) -> Counts {
    let mut reversed = counts.clone();
    reversed.indices.iter_mut().for_each(|row| *row = counts.feature_count as i32 - 1 - *row);
    for &[start, end] in counts.indptr.array_windows() {
        reversed.indices[start as usize..end as usize].reverse();
        reversed.values[start as usize..end as usize].reverse();
    }
    reversed
}

fn build_short_options() -> EmbeddingOptions {
    EmbeddingOptions { epochs: Some(1), ..Model::build_default_options(1) }
}

/// The bytes that `task` uploads and downloads.
fn count_bytes(cuda: &Cuda, task: impl FnOnce(Context<Cuda>)) -> [usize; 2] {
    let get_bytes =
        |statistics: Statistics| [statistics.uploaded_byte_count, statistics.downloaded_byte_count];
    let before = get_bytes(cuda.get_statistics());
    task(Context::new(cuda, &Progress::default()));
    let after = get_bytes(cuda.get_statistics());
    [after[0] - before[0], after[1] - before[1]]
}

#[test]
fn every_stage_from_counts_agrees_with_the_cpu() {
    let counts = simulate_counts(302, 200);
    let mut job = build_counts_job(&counts, build_short_options());
    add_experiment_design(&mut job);
    // A batch has only six cells of each type, which is weak evidence of a batch effect.
    job.options.batch_strength = 2.0;
    let comparison = compare_pipeline(&open_emulated(), &job).unwrap();
    assert!(comparison.passes(), "{comparison:?}");
    let offsets = run_pipeline(&Cpu, &job).unwrap().0.reference_cells.batch_offsets.unwrap();
    assert!(offsets.pow2().sum() > 0.05 * offsets.nrows() as f32, "the batches were not corrected");
}

#[test]
fn partial_panels_agree_with_the_cpu() {
    let counts = simulate_counts(122, 200);
    let mut job = build_counts_job(&counts, build_short_options());
    add_experiment_design(&mut job);
    let layer = &mut job.modalities[1].assay.layers[1];
    layer.unmeasured = layer.feature_of_row[..15].to_vec();
    layer.unmeasured.sort_unstable();
    layer.feature_of_row[..15].fill(UNUSED);
    let comparison = compare_pipeline(&open_emulated(), &job).unwrap();
    assert!(comparison.passes(), "{comparison:?}");
}

#[test]
fn the_order_of_the_rows_changes_no_bit() {
    let counts = simulate_counts(60, 200);
    let [expected, actual] = [false, true].map(|is_reversed| {
        let reversed = counts.each_ref().map(reverse_rows);
        let mut job = build_counts_job(if is_reversed { &reversed } else { &counts }, build_short_options());
        for modality in job.modalities.iter_mut().filter(|_| is_reversed) {
            modality.assay.layers[0].feature_of_row.reverse();
        }
        run_pipeline(&open_emulated(), &job).unwrap().1.cells.coordinates
    });
    assert_eq!(actual, expected);
}

#[test]
fn each_count_is_uploaded_once_and_never_downloaded() {
    let [(few, shallow), (many, deep)] = [40, 4000].map(|depth| {
        let counts = simulate_counts(200, depth);
        let job = build_counts_job(&counts, build_short_options());
        let bytes =
            count_bytes(&open_emulated(), |context| drop(run_pipeline(context.backend, &job).unwrap()));
        (counts[0].count_entries(), bytes)
    });
    // The number of the output layer's predictors and of the graph's edges depends on the data.
    let count_bytes = 8 * (many - few);
    assert!(
        (deep[0] - shallow[0]).abs_diff(count_bytes) < count_bytes / 10,
        "{shallow:?} {deep:?} {count_bytes}"
    );
    assert!(deep[1].abs_diff(shallow[1]) < count_bytes / 10, "{shallow:?} {deep:?} {count_bytes}");
}

#[test]
fn components_and_neighbors_stay_on_the_device_in_a_projection() {
    let (training_counts, cuda) = (simulate_counts(150, 200), open_emulated());
    let model = run_pipeline(&Cpu, &build_counts_job(&training_counts, build_short_options())).unwrap().0;
    let [(few, small), (many, large)] = [60, 160].map(|cell_count| {
        let counts = simulate_counts(cell_count, 200);
        let assays = counts.each_ref().map(Counts::as_assay);
        let bytes = count_bytes(&cuda, |context| {
            let scores = model
                .modalities
                .iter()
                .zip(&assays)
                .map(|(modality, assay)| modality.encoder.transform(context, assay).unwrap());
            let components = &Components::new(&cuda, scores.collect()).unwrap();
            let subset = CellSubset {
                components,
                assays: &assays.each_ref().map(Some),
                cells: &Vec::from_iter(0..cell_count),
            };
            project_cells(context, &model, &subset, |_| Ok(())).unwrap();
        });
        (counts.iter().map(Counts::count_entries).sum::<usize>(), bytes)
    });
    // Beside its counts, a cell has ranges and indices. Its 42 components alone would take 168 bytes.
    assert!(large[0] - small[0] - 8 * (many - few) <= 100 * 96, "{small:?} {large:?}");
    // Two coordinates, and for each modality a weight and an error, and two sums of counts for the RNA.
    assert_eq!(large[1] - small[1], 100 * 4 * (2 + 2 * 2 + 2));
}

#[test]
fn batch_correction_downloads_only_a_sample() {
    let cuda = open_emulated();
    let [small, large] = [12_100, 12_600].map(|cell_count| {
        let batches = Vec::from_iter((0..cell_count as u32).map(|cell| cell % 2));
        let mut values = draw_normal(&mut create_rng(1, 0), (cell_count, 2), 1.0);
        for (cell, mut row) in values.rows_mut().into_iter().enumerate() {
            row[0] = 0.1 * row[0] + 5.0 * batches[cell] as f32;
            row[1] += 10.0 * (cell / 2 % 5) as f32 - 20.0;
        }
        let (zeros, design) =
            (Array2::zeros((cell_count, 1)), Design { batches: vec![batches], ..Design::default() });
        let present = zeros.mapv(|_: f32| true);
        let components = Components { values, widths: vec![2], present, imputation_variance: zeros.clone() };
        let mut components = components.upload(&cuda).unwrap();
        let bytes = count_bytes(&cuda, |context| {
            correct_batches(context, &mut components, &design, 1.0, &mut create_rng(1, 0)).unwrap();
        });
        let values = components.download(&cuda).unwrap().values;
        let gap = values.slice(ndarray::s![1..;2, 0]).mean().unwrap()
            - values.slice(ndarray::s![..;2, 0]).mean().unwrap();
        assert!(gap.abs() < 1.5, "gap = {gap}");
        bytes
    });
    assert_eq!(small[1], large[1]);
}
