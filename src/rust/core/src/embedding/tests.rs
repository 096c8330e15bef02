use compute::random::create_rng;
use compute::{Context, Cpu, Error, LossTarget, LossTargetValues, MatrixBackend, Progress};
use ml::nn::{DenseWeights, Step, Trainable};
use ndarray::{Array2, Axis, s};

use super::decoder::{DecoderWeights, ReconstructionTarget};
use super::objective::{Objective, OptimizerOptions};
use super::*;
use crate::preprocess::Normalization;
use crate::testing::*;

const MODALITY_WEIGHTS: [f32; 2] = [1.0, 0.5];
const PENALTIES: (f32, f32) = (0.02, 0.01);

/// Equations 1 to 8 in plain float64. The parameters are the points, then each layer's weights and bias.
struct Reference {
    parameters: Vec<Array2<f64>>,
    shared: usize,
    heads: Vec<usize>,
    targets: Vec<Array2<f32>>,
}

impl Reference {
    fn loss(&self, cells: &[usize]) -> f64 {
        let (alpha, beta) = (f64::from(PENALTIES.0) / cells.len() as f64, f64::from(PENALTIES.1));
        let mut layers = self.parameters[1..].chunks(2);
        let mut trunk = self.parameters[0].select(Axis(0), cells);
        let mut loss = alpha * trunk.pow2().sum() + beta * self.parameters[0].pow2().sum();
        let hidden = |input: Array2<f64>, layer: &[Array2<f64>], loss: &mut f64| {
            let output = (input.dot(&layer[0]) + &layer[1]).mapv(|x| x.max(0.0));
            *loss += alpha * output.pow2().sum() + beta * layer[0].pow2().sum();
            output
        };
        for layer in layers.by_ref().take(self.shared) {
            trunk = hidden(trunk, layer, &mut loss);
        }
        for ((&depth, target), weight) in self.heads.iter().zip(&self.targets).zip(MODALITY_WEIGHTS) {
            let values =
                layers.by_ref().take(depth).fold(trunk.clone(), |x, layer| hidden(x, layer, &mut loss));
            let last = layers.next().unwrap();
            let error = values.dot(&last[0]) + &last[1] - to_f64(&target.select(Axis(0), cells));
            loss += f64::from(weight) * error.pow2().mean().unwrap();
        }
        loss
    }

    fn finite_differences(&mut self, cells: &[usize]) -> Vec<Array2<f64>> {
        let count = 1 + 2 * (self.shared + self.heads.iter().sum::<usize>() + 2);
        let of_parameter = |p: usize| {
            Array2::from_shape_fn(self.parameters[p].dim(), |at| {
                let mut shifted = |shift| {
                    self.parameters[p][at] += shift;
                    let loss = self.loss(cells);
                    self.parameters[p][at] -= shift;
                    loss
                };
                (shifted(1e-6) - shifted(-1e-6)) / 2e-6
            })
        };
        (0..count).map(of_parameter).collect()
    }
}

fn paper_settings() -> EmbeddingOptions {
    EmbeddingOptions {
        activity_penalty: PENALTIES.0,
        weight_penalty: PENALTIES.1,
        ..EmbeddingOptions::from_preset(EmbeddingPreset::Paper)
    }
}

fn pair<'a>(
    options: &'a EmbeddingOptions,
    shared: &[usize],
    heads: [&[usize]; 2],
) -> (Objective<'a, Cpu>, Reference) {
    let targets = vec![draw_noise(1, 9, 5).mapv(|x| x.max(0.0)), draw_noise(2, 9, 3)];
    let initial = draw_noise(3, 9, 2);
    let weights = DecoderWeights::random(&mut create_rng(1, 0), 2, shared, &[(heads[0], 5), (heads[1], 3)]);
    let values = [
        LossTargetValues::Sparse(upload_sparse(&targets[0])),
        LossTargetValues::Dense(Cpu.upload(targets[1].view()).unwrap()),
    ];
    let task = |((values, weight), width): ((_, _), usize)| {
        let weights = Cpu.upload(Array2::from_elem((1, width), 1.0 / width as f32).view()).unwrap();
        ReconstructionTarget {
            target: LossTarget { values, weights, weight_row_of_cell: vec![0; 9] },
            weight,
            errors: Cpu.zeros(9, 1).unwrap(),
        }
    };
    let loss_targets = values.into_iter().zip(MODALITY_WEIGHTS).zip([5, 3]).map(task).map(Some).collect();
    let objective = Objective::new(
        &Cpu,
        OptimizerOptions::for_training(options),
        Cpu.upload(initial.view()).unwrap(),
        &weights,
        loss_targets,
        None,
        6,
    )
    .unwrap();
    let layers = weights.shared.iter().chain(weights.heads.iter().flatten());
    let layers = layers.flat_map(|layer: &DenseWeights| [to_f64(&layer.weights), to_f64(&layer.bias)]);
    let parameters = std::iter::once(to_f64(&initial)).chain(layers).collect();
    (
        objective,
        Reference { parameters, shared: shared.len(), heads: heads.map(<[usize]>::len).to_vec(), targets },
    )
}

/// The values and gradients, in the order of the reference's parameters.
fn parameters(objective: &Objective<Cpu>) -> Vec<(Array2<f32>, Array2<f32>)> {
    let stacks = std::iter::once(&objective.decoder.shared).chain(&objective.decoder.heads);
    let layers = stacks.flat_map(|stack| &stack.layers).flat_map(|layer| [&layer.weights, &layer.bias]);
    let all = std::iter::once(&objective.coordinates).chain(layers);
    all.map(|p| (Cpu.download(&p.value).unwrap(), Cpu.download(&p.gradient).unwrap())).collect()
}

#[test]
fn gradients_match_finite_differences() {
    let options = paper_settings();
    let shapes: [(&[usize], [&[usize]; 2]); 3] =
        [(&[6], [&[4], &[3]]), (&[5, 4], [&[4, 3], &[]]), (&[], [&[4], &[]])];
    for (shared, heads) in shapes {
        let (mut objective, mut reference) = pair(&options, shared, heads);
        objective.compute_gradients(&[7, 2, 4, 0], Step::new(0, 1, 1.0));
        let hidden = |depth: usize| [[true, false].repeat(depth), vec![false; 2]].concat();
        let decays =
            [vec![true], [true, false].repeat(shared.len()), hidden(heads[0].len()), hidden(heads[1].len())];
        let expected = reference.finite_differences(&[7, 2, 4, 0]);
        for (((value, gradient), expected), decays) in
            parameters(&objective).iter().zip(expected).zip(decays.concat())
        {
            // Adam adds the weight penalty's gradient itself.
            let whole = gradient + value * (2.0 * PENALTIES.1 * f32::from(decays));
            assert_close(whole.view(), expected.view(), 1e-4);
        }
    }
}

#[test]
fn steps_of_the_paper_preset_match_a_float64_reference() {
    let options = paper_settings();
    let (mut objective, mut reference) = pair(&options, &[6], [&[4], &[3]]);
    let initial = reference.parameters.clone();
    let mut moments: Vec<_> = initial.iter().map(|p| (p * 0.0, p * 0.0)).collect();
    let batches: [&[usize]; 5] = [&[0, 1, 2, 3, 4, 5], &[6, 7, 8], &[8, 1, 5, 3, 0, 2], &[4, 7, 6], &[2, 3]];
    for (number, cells) in batches.into_iter().enumerate() {
        objective.step(&cells.iter().map(|&cell| cell as u32).collect::<Vec<_>>(), Step::new(number, 5, 1.0));
        let time = number as i32 + 1;
        let rate = 0.001 * (1.0 - 0.999f64.powi(time)).sqrt() / (1.0 - 0.9f64.powi(time));
        for (p, gradient) in reference.finite_differences(cells).into_iter().enumerate() {
            let (mean, square) = &mut moments[p];
            *mean = &*mean * 0.9 + &gradient * 0.1;
            *square = &*square * 0.999 + gradient.pow2() * 0.001;
            reference.parameters[p] -= &(&*mean * rate / (square.sqrt() + 1e-7));
        }
    }
    for (((actual, _), expected), initial) in
        parameters(&objective).iter().zip(&reference.parameters).zip(&initial)
    {
        assert_close((actual - initial.mapv(|x| x as f32)).view(), (expected - initial).view(), 2e-3);
    }
}

/// Four types, of which each modality tells only two pairs apart.
fn simulate_four_types(cells: usize) -> [Array2<f64>; 2] {
    [0, 1].map(|m| {
        let mut values = to_f64(&draw_noise(m, cells, 12));
        (0..cells)
            .filter(|cell| cell >> m & 1 == 1)
            .for_each(|cell| values.slice_mut(s![cell, ..6]).mapv_inplace(|x| x + 5.0));
        values
    })
}

fn fit_simulated(
    data: &[Array2<f64>; 2],
    options: &EmbeddingOptions,
    progress: &Progress,
) -> compute::Result<(EmbeddingModel, EmbeddingResult)> {
    let input = |values| ModalityInput {
        name: String::new(),
        assay: make_assay(values),
        encoder: make_encoder_options(Normalization::Identity, 6),
        weight: 1.0,
        hidden_layers: None,
    };
    let modalities = vec![input(&data[0]), input(&data[1])];
    let job = EmbeddingJob { modalities, design: Default::default(), options: options.clone(), seed: 1 };
    fit_embedding(Context::new(&Cpu, progress), &job)
}

/// The fraction of the points whose nearest other reference point has their type.
fn compute_type_agreement(points: &Array2<f32>, reference: &Array2<f32>) -> f64 {
    let agrees = |&cell: &usize| {
        let distances = (reference - &points.row(cell)).pow2().sum_axis(Axis(1));
        let nearest = (0..distances.len())
            .filter(|&other| other != cell)
            .min_by(|&a, &b| distances[a].total_cmp(&distances[b]));
        nearest.unwrap() % 4 == cell % 4
    };
    (0..points.nrows()).filter(agrees).count() as f64 / points.nrows() as f64
}

#[test]
fn the_joint_embedding_separates_all_types_and_projects_new_cells() {
    let (all, progress) = (simulate_four_types(500), Progress::default());
    let part =
        |cells: ndarray::Slice| all.each_ref().map(|values| values.slice_axis(Axis(0), cells).to_owned());
    let (training, query) = (part((..400).into()), part((400..).into()));
    for preset in [EmbeddingPreset::Default, EmbeddingPreset::Paper] {
        let (model, result) =
            fit_simulated(&training, &EmbeddingOptions::from_preset(preset), &progress).unwrap();
        let coordinates = &result.cells.coordinates;
        assert!(compute_type_agreement(coordinates, coordinates) > 0.97);
        let (assays, context) = (query.each_ref().map(make_assay), get_cpu_context());
        let scores = model
            .modalities
            .iter()
            .zip(&assays)
            .map(|(modality, assay)| modality.encoder.transform(context, assay).unwrap());
        let components = &mut crate::integrate::Components::new(&Cpu, scores.collect()).unwrap();
        components.normalize(&Cpu, model.modalities.iter().map(|modality| &modality.encoder)).unwrap();
        let subset =
            CellSubset { components, assays: &assays.each_ref().map(Some), cells: &Vec::from_iter(0..100) };
        let projected = project_cells(context, &model, &subset, |_| Ok(())).unwrap();
        assert!(compute_type_agreement(&projected.coordinates, coordinates) > 0.97);
        let features: Vec<u32> = (0..12).collect();
        let decoded = model
            .decode(Context::new(&Cpu, &progress), projected.coordinates.view(), 0, &features, None)
            .unwrap();
        // The noise alone has a variance of one, and the data of over four.
        let error = (to_f64(&decoded) - &query[0]).pow2().mean().unwrap();
        assert!(error < 1.2, "{preset:?}: {error}");
    }
}

#[test]
fn the_embedding_is_independent_of_the_thread_count() {
    let data = simulate_four_types(3500);
    let options =
        EmbeddingOptions { epochs: Some(2), ..EmbeddingOptions::from_preset(EmbeddingPreset::Default) };
    let run = || fit_simulated(&data, &options, &Progress::default()).unwrap().1.cells.coordinates;
    assert_eq!(with_threads(1, run), with_threads(3, run));
}

/// Training reorders this many cells, and the output layer pools them.
#[test]
fn a_large_fit_keeps_the_order_of_cells_and_decodes_them() {
    let data = simulate_four_types(17_000);
    let options =
        EmbeddingOptions { epochs: Some(3), ..EmbeddingOptions::from_preset(EmbeddingPreset::Default) };
    let (model, result) = fit_simulated(&data, &options, &Progress::default()).unwrap();
    let coordinates = result.cells.coordinates.slice(s![..600, ..]).to_owned();
    assert!(compute_type_agreement(&coordinates, &coordinates) > 0.99);
    let decoded =
        model.decode(get_cpu_context(), coordinates.view(), 0, &Vec::from_iter(0..12), None).unwrap();
    let error = (to_f64(&decoded) - data[0].slice(s![..600, ..])).pow2().mean().unwrap();
    assert!(error < 1.05, "{error}");
}

#[test]
fn divergence_and_cancellation_are_errors() {
    let (data, progress) = (simulate_four_types(60), Progress::default());
    let diverging =
        EmbeddingOptions { learning_rate: 1e20, ..EmbeddingOptions::from_preset(EmbeddingPreset::Default) };
    assert_eq!(fit_simulated(&data, &diverging, &progress).err(), Some(Error::Diverged));
    progress.cancel();
    assert_eq!(fit_simulated(&data, &diverging, &progress).err(), Some(Error::Interrupted));
}

#[test]
fn training_stops_when_the_loss_stalls() {
    let frozen = EmbeddingOptions {
        learning_rate: 0.0,
        latent_learning_rate: 0.0,
        batch_size: Some(60),
        ..EmbeddingOptions::from_preset(EmbeddingPreset::Paper)
    };
    let losses = fit_simulated(&simulate_four_types(60), &frozen, &Progress::default()).unwrap().1.losses;
    assert!((11..30).contains(&losses.nrows()));
}
