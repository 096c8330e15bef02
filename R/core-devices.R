#' List the compute devices
#'
#' Lists the CPU and each NVIDIA GPU, or reports why no GPU can be used.
#'
#' @section What has run on a GPU:
#' The CUDA backend of version 0.1.1 passed its self-test on an H100, outside R. This version adds kernels for
#' normalization, feature statistics, sparse transposition, batch correction, modality weights, projection and the
#' neighbor graph; fused TF32 layers; new loss, Adam, Gram matrix, search, layout and gated reservoir kernels; and
#' pinned transfers and streaming from host memory.
#' **Those have not run on a GPU, and neither has the R package.** The kernels compile with NVRTC, and agree with the
#' CPU in an emulator. To test and time them on a GPU, run `inst/scripts/gpu.sh` in the package's sources.
#'
#' @section Requirements:
#' The NVIDIA driver, and the cuBLAS and NVRTC libraries of CUDA 12 or 13. They are loaded from the library path
#' (`LD_LIBRARY_PATH`, or `PATH` on Windows) on first use, so the package installs without CUDA. The newest version that
#' the driver and the GPU support is loaded. The first visible GPU is used: select another with `CUDA_VISIBLE_DEVICES`
#' before R starts.
#'
#' The first use in an R process compiles the kernels, and compares every operation with the CPU. A GPU that
#' disagrees is not used. Forked workers cannot use a GPU once their parent has, so use socket workers.
#'
#' @section The `device` argument:
#' * `"cpu"` never initializes a GPU.
#' * `"cuda"` raises an error if no GPU can be used.
#' * `"auto"` selects a usable GPU for a large job, and the CPU otherwise. If the GPU fails, the job restarts on the
#'   CPU, with a message that gives the cause. Large means 20,000 cells to train the paper preset, `"esn"`, `"elm"` or
#'   `"dnn"`; 100,000 to train anything else; and 500,000 to apply a model. These thresholds are estimates.
#'
#' In [RunNeuroMDAVIS()], counts go to the GPU once, a block at a time, and the matrices of all cells stay there until
#' the results are complete. The CPU fits the small models that need only a sample or the sketch, imputes partial
#' antibody panels, and converts the neighbors to graphs. It also encodes a query's counts, and runs the random forest.
#'
#' Data that exceeds the GPU's memory is streamed from pinned host memory, which is slower. One dense matrix may have at
#' most 2^31 - 1 values.
#'
#' A model records the device that trained it in its `device` element, and can be applied on either device. A GPU
#' computes dense layers in TF32, with a relative rounding error of about 5e-4, so one seed gives each device a
#' different result: set `device` to reproduce a run.
#'
#' @return A data frame with a row for each device: its `device` argument, whether it is `usable`, and
#'   `details`.
#' @examples
#' NeuroMDAVISDevices()
#' @export
NeuroMDAVISDevices <- function() {
  execution_options <- new_execution_options()
  devices <- call_core("list_devices", execution_options)
  cpu <- paste0(format_count(execution_options$threads, "thread"), ", vector instructions: ", devices$instructions)
  rbind(data.frame(device = "cpu", usable = TRUE, details = cpu), describe_gpus(devices$cards, devices$failure))
}

# Only the first GPU is used. `failure` is its error message, or empty.
describe_gpus <- function(gpus, failure) {
  first <- paste(c(utils::head(gpus, 1), failure), collapse = ". ")
  others <- sprintf("%s. Choose it with CUDA_VISIBLE_DEVICES.", gpus[-1])
  usable <- c(length(failure) == 0, logical(length(others)))
  data.frame(device = "cuda", usable = usable, details = c(first, others))
}

# Records the device that completed the latest job of a call, and reports a fallback from the GPU once.
new_device_log <- function() {
  device <- "cpu"
  gpu_error <- character()
  list(
    record = function(name, cause) {
      device <<- name
      gpu_error <<- cause
    },
    get_device = function() device,
    report_fallback = function() {
      if (length(gpu_error)) message("The job ran on the CPU, because the GPU failed. ", gpu_error)
      gpu_error <<- character()
    }
  )
}
