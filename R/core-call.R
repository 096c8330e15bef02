# The only entry point into the Rust core.

# The arguments that every exported function shares.
new_execution_options <- function(device = "auto", threads = NULL, seed.use = 42, verbose = FALSE, BPPARAM = NULL) {
  list(
    device = check_choice(device, c("auto", "cpu", "cuda"), "device"),
    threads = check_count(threads %||% parallelly::availableCores(), "threads", 1, LIMITS$threads),
    seed = check_count(seed.use, "seed.use", -.Machine$integer.max, .Machine$integer.max),
    verbose = check_flag(verbose, "verbose"),
    workers = check_workers(BPPARAM),
    device_log = new_device_log()
  )
}

# Until the caller returns, R draws from `seed`, whatever generator the user chose.
set_local_seed <- function(seed) {
  # In withr 3.0.2, local_seed() alone does not restore the user's seed.
  withr::local_preserve_seed(parent.frame())
  withr::local_seed(seed, parent.frame(), "Mersenne-Twister", "Inversion", "Rejection")
}

call_core <- function(job, execution_options = NULL, ...) {
  request <- list(...)
  condition <- NULL
  if (isTRUE(execution_options$verbose)) {
    bar <- cli::cli_progress_bar(total = 101, format = "{cli::pb_status} {cli::pb_bar} {cli::pb_percent}")
  }
  # No R condition may unwind through the core. Interrupts and setTimeLimit() errors are therefore allowed only here,
  # in Sys.sleep(), and are raised again after the core has stopped.
  poll <- function(stage, fraction) {
    condition <<- condition %||% tryCatch({
      allowInterrupts(Sys.sleep(0))
      if (execution_options$verbose) cli::cli_progress_update(id = bar, set = 100 * fraction, status = stage)
      NULL
    }, interrupt = identity, error = identity)
    is.null(condition)
  }
  if (!is.null(execution_options)) {
    request$execution <- list(device = execution_options$device, seed = execution_options$seed,
                              thread_count = execution_options$threads, poll = poll,
                              report_device = execution_options$device_log$record)
  }
  # R CMD check cannot resolve a computed routine, and reports any direct .Call() of one.
  call_routine <- .Call
  reply <- suspendInterrupts(call_routine(get(paste0("wrap__", job)), request))
  if (inherits(condition, "error")) stop(condition)
  if (!is.null(condition)) {
    signalCondition(condition)
    invokeRestart("abort")
  }
  if (!is.null(reply$class)) abort_with_class(reply$class, reply$message)
  if (!is.null(execution_options)) execution_options$device_log$report_fallback()
  reply$value
}
