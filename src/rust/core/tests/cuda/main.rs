//! The CUDA backend without a GPU: NVRTC compiles the kernels, and an emulated device runs them on the host.
#![cfg(target_os = "linux")]

#[path = "../../examples/gpu/counts.rs"]
mod counts;
mod emulated_device;
#[path = "../../examples/gpu/models.rs"]
mod models;
#[path = "../../examples/gpu/pipeline.rs"]
mod pipeline;
mod residency;

use compute::{Cuda, Error, MatrixBackend, NeuralBackend, cuda};
use emulated_device::{EmulatedDevice, Emulator};
use ml::device::{DeviceChoice, DeviceUsage, Workload};
use ml::parity::*;
use models::{Data, Model};
use ndarray::Array2;

fn open_emulated() -> Cuda {
    EmulatedDevice::default().open_with(|_| ())
}

#[test]
#[ignore = "needs NVRTC on the library path; inst/scripts/test.sh runs it"]
fn nvrtc_compiles_every_kernel() {
    // Machine code for a T4 and an H100, and PTX for a GPU that is newer than NVRTC.
    for (capability, magic) in [(75, &b"\x7fELF"[..]), (90, b"\x7fELF"), (990, b"//")] {
        let images = cuda::compile_kernels(capability, &[13, 12]).unwrap_or_else(|error| panic!("{error}"));
        for (image, source) in images.iter().zip(cuda::KERNEL_FILES) {
            let text = String::from_utf8_lossy(image);
            assert!(
                image.starts_with(magic) && cuda::list_kernel_names(source).all(|name| text.contains(name))
            );
        }
    }
    assert!(cuda::compile_kernels(20, &[13, 12]).unwrap_err().to_string().contains("capability, 2.0"));
}

#[test]
fn every_operation_agrees_with_the_cpu() {
    let cuda = open_emulated();
    let mut differences = compare_with_cpu(&cuda, &THOROUGH_SHAPES).unwrap();
    differences.retain(|difference| difference.error > difference.get_tolerance() / 2.0);
    assert!(differences.is_empty(), "{differences:#?}");
    assert!(cuda.get_statistics().graph_launch_count >= THOROUGH_SHAPES.len());
}

#[test]
fn kernels_without_tf32_agree_to_float32_precision() {
    let emulator = Emulator::build("float32", &cuda::build_source(&cuda::KERNEL_FILES.concat()), false);
    let cuda = EmulatedDevice::new(emulator).open_with(|device| device.is_reversed = false);
    let mut differences = compare_with_cpu(&cuda, &THOROUGH_SHAPES).unwrap();
    differences.retain(|difference| difference.error > 1e-4);
    assert!(differences.is_empty(), "{differences:#?}");
}

#[test]
fn results_are_independent_of_graphs_and_thread_order() {
    let sequential = EmulatedDevice::default()
        .open_with(|device| (device.supports_graphs, device.is_reversed) = (false, false));
    let backends = [open_emulated(), sequential];
    assert_eq!(run_operations(&backends[0], QUICK_SHAPES[0]), run_operations(&backends[1], QUICK_SHAPES[0]));
    assert_eq!(backends.map(|cuda| cuda.get_statistics().graph_launch_count), [2, 0]);
}

#[test]
fn the_startup_comparison_detects_injected_faults() {
    let faults = [
        (
            "gather_rows",
            "source[rows[i / column_count] * column_count +",
            "source[rows[i / column_count] * (column_count - 1) +",
        ),
        ("batch_norm_forward", "+ affine[column_count + column]", "+ affine[column]"),
        ("linear_forward", "right);\n        __syncthreads();", "right);"),
    ];
    let mut source = cuda::build_source(&cuda::KERNEL_FILES.concat());
    for (_, correct, faulty) in faults {
        assert_eq!(source.matches(correct).count(), 1, "{correct}");
        source = source.replace(correct, faulty);
    }
    let cuda = EmulatedDevice::new(Emulator::build("faulty", &source, true)).open_with(|_| ());
    let differences = compare_with_cpu(&cuda, &QUICK_SHAPES).unwrap();
    for (operation, ..) in faults {
        assert!(
            differences.iter().any(|actual| actual.operation == operation && actual.error > 0.01),
            "{operation}"
        );
    }
    assert!(check_tolerance(&differences).unwrap_err().to_string().contains("with the CPU on gather_rows"));
    assert_eq!(check_tolerance(&compare_with_cpu(&open_emulated(), &QUICK_SHAPES).unwrap()), Ok(()));
}

#[test]
fn every_model_agrees_with_the_cpu_and_moves_between_devices() {
    let data = Data::simulate(151, [21, 5]);
    for model in Model::list_small(1) {
        let cuda = open_emulated();
        let comparison = model.compare(&cuda, &data).unwrap();
        assert!(comparison.passes(), "{model:?}: {comparison:?}");
        assert!(
            !model.trains_in_steps() || cuda.get_statistics().graph_launch_count > 0,
            "{model:?} used no graph"
        );
    }
}

#[test]
fn threads_may_share_the_backend() {
    let (cuda, shape) = (open_emulated(), THOROUGH_SHAPES[1]);
    let (first, second) = std::thread::scope(|scope| {
        let other = scope.spawn(|| run_operations(&cuda, shape));
        (run_operations(&cuda, shape), other.join().unwrap())
    });
    assert_eq!(first, second);
    assert_eq!(first, run_operations(&open_emulated(), shape));
}

#[test]
fn batches_may_exceed_the_step_parameter_buffer() {
    for count in [cuda::MAX_STEP_PARAMETERS, cuda::MAX_STEP_PARAMETERS + 1] {
        let (cuda, source) = (open_emulated(), ndarray::array![[1.0], [2.0], [4.0]]);
        let (table, mut out) = (cuda.upload(source.view()).unwrap(), cuda.zeros(count, 1).unwrap());
        let mut batch = cuda.upload_indices(&vec![0; count]).unwrap();
        cuda.begin_step(&mut batch, &Vec::from_iter((0..count as u32).map(|i| i % 3)));
        cuda.gather_rows(&mut out, &table, &batch, 1.0);
        assert_eq!(
            cuda.download(&out).unwrap(),
            Array2::from_shape_fn((count, 1), |(i, _)| source[[i % 3, 0]])
        );
    }
}

#[test]
fn data_that_exceeds_device_memory_is_streamed_from_the_host() {
    let (cuda, shape) = (open_emulated(), THOROUGH_SHAPES[1]);
    cuda.limit_device_memory(1000);
    assert_eq!(run_operations(&cuda, shape), run_operations(&open_emulated(), shape));
    assert!(cuda.get_statistics().mapped_host_byte_count > 0);

    let cuda = EmulatedDevice::default().open_with(|device| {
        (device.max_device_allocation, device.max_host_allocation) = (40_000_000, 100_000_000)
    });
    assert!(cuda.upload_indices(&vec![0; 11_000_000]).is_ok());
    assert_eq!(cuda.get_statistics().mapped_host_byte_count, 44_000_000);
    assert!(cuda.zeros(50_000, 1000).err().unwrap().to_string().contains("200 MB"));
    assert!(cuda.zeros(3_000_000, 1000).err().unwrap().to_string().contains("3000000 x 1000"));
}

#[test]
fn a_lost_device_is_an_error_and_its_memory_is_freed() {
    let data = Data::simulate(60, [9, 3]);
    // Fitting `Knn` only copies the cells.
    for model in Model::list_small(1).into_iter().filter(|model| !matches!(model, Model::Knn)) {
        for max_command_count in [0, 3, 300].into_iter().take(if model.trains_in_steps() { 3 } else { 2 }) {
            let device = EmulatedDevice::default();
            let allocations = device.allocations.clone();
            let error = model
                .fit(&device.open_with(|device| device.max_command_count = max_command_count), &data)
                .err();
            assert_eq!(error, Some(Error::Device("The device was lost.".into())), "{model:?}");
            assert!(allocations.lock().unwrap().is_empty());
        }
    }
}

#[test]
fn training_data_is_uploaded_once() {
    let data = Data::simulate(151, [21, 5]);
    let count_transfers = |model: Model| {
        let cuda = open_emulated();
        model.fit(&cuda, &data).unwrap();
        cuda.get_statistics()
    };
    let build_embedding = |epoch_count| Model::Embedding(Model::build_paper_options(1, epoch_count));
    let [short, long] = [2, 5].map(|epoch_count| count_transfers(build_embedding(epoch_count)));
    // The readout uploads a column for each of its predictors, whose number depends on the trained weights.
    let data_byte_count = 4 * 151 * (21 + 5);
    assert!(long.uploaded_byte_count.abs_diff(short.uploaded_byte_count) < data_byte_count);
    // Early stopping reads each modality's errors once per epoch.
    assert_eq!(long.download_count - short.download_count, 3 * 2);

    let [short, long] = [1, 3]
        .map(|epoch_count| count_transfers(Model::Dnn(Model::build_network_options(32, epoch_count, 19))));
    assert_eq!(long.uploaded_byte_count, short.uploaded_byte_count);

    // Ridge uploads the inputs, an intercept and the targets, and then one inverted 22 x 22 tile.
    assert_eq!(count_transfers(Model::Ridge).uploaded_byte_count, 4 * (151 * (22 + 5) + 22 * 22));
}

#[test]
fn auto_selects_a_working_gpu_for_large_jobs_only() {
    let (small, large) =
        (Workload::Training { cell_count: 1000 }, Workload::Training { cell_count: 1_000_000 });
    let run = |device: DeviceChoice, workload, open: fn() -> Result<Cuda, Error>| {
        let on_gpu = |cuda: &Cuda| cuda.download(&cuda.zeros(1, 1)?).map(|_| "cuda");
        let (result, usage) = device.run(workload, open, on_gpu, || Ok("cpu"))?;
        assert_eq!(result, usage.get_device_name());
        Ok::<_, Error>(usage)
    };
    let absent = || Err(Error::NoGpu("No driver.".into()));
    let failing = || Ok(EmulatedDevice::default().open_with(|device| device.max_command_count = 0));
    assert_eq!(run(DeviceChoice::Auto, large, || Ok(open_emulated())), Ok(DeviceUsage::Cuda));
    assert_eq!(run(DeviceChoice::Cuda, small, || Ok(open_emulated())), Ok(DeviceUsage::Cuda));
    assert_eq!(run(DeviceChoice::Auto, small, || panic!("the GPU was opened")), Ok(DeviceUsage::Cpu));
    assert_eq!(run(DeviceChoice::Cpu, large, || panic!("the GPU was opened")), Ok(DeviceUsage::Cpu));
    assert_eq!(run(DeviceChoice::Auto, large, absent), Ok(DeviceUsage::Cpu));
    assert_eq!(
        run(DeviceChoice::Auto, large, failing),
        Ok(DeviceUsage::CpuFallback("The device was lost.".into()))
    );
    assert!(run(DeviceChoice::Cuda, small, absent).unwrap_err().to_string().contains("No driver."));
    assert!(run(DeviceChoice::Cuda, small, failing).unwrap_err().to_string().contains("lost"));
}
