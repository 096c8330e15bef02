test_that("a call works in forked workers after one in the parent", {
  skip_on_os("windows")
  results <- parallel::mclapply(1:2, function(i) get_coordinates(run_embedding(CITE)), mc.cores = 2)
  expect_identical(results, list(EXPECTED_COORDINATES, EXPECTED_COORDINATES))
})

test_that("Ctrl-C stops a fit, and the next call works", {
  skip_on_os("windows")
  skip_if_not_installed("callr")
  status <- if (file.exists("/proc/self/status")) readLines("/proc/self/status")
  skip_if(any(grepl("^SigIgn:.*[2367abef]$", status)), "This process was started with Ctrl-C turned off")
  started <- withr::local_tempfile()
  for (verbose in c(FALSE, TRUE)) {
    unlink(started)
    process <- callr::r_bg(function(data, started, verbose) {
      run <- function(epochs) {
        neuromdavis::RunNeuroMDAVIS(data, control = list(epochs = epochs), verbose = verbose)$embedding
      }
      run(1)
      outcome <- tryCatch(file.create(started) && is.matrix(run(1e6)), interrupt = function(e) "interrupted")
      list(outcome, unname(run(20)))
    }, list(CITE, started, verbose))
    while (process$is_alive() && !file.exists(started)) Sys.sleep(0.05)
    Sys.sleep(0.5)
    process$interrupt()
    process$wait(60000)
    expect_identical(process$get_result(), list("interrupted", EXPECTED_COORDINATES))
  }
})

test_that("FFI calls survive gctorture", {
  input <- read_modalities(subset_counts(CITE, 1:12), new_execution_options())
  modalities <- configure_modalities(input$modalities, NULL, list())
  settings <- resolve_embedding_settings("default", list(epochs = 1L), 2L)
  options <- new_execution_options()
  jobs <- function() {
    fit <- call_core("fit_embedding", options, inputs = lapply(modalities, as_embedding_input), options = settings,
                     design = as_core_design(list()), rows = input$rows)
    list(fit, call_core("map_query", options, state = fit$state, modalities = lapply(modalities, as_core_modality),
                        returns_probabilities = FALSE),
         read_entries(modalities$ADT, 1:12, options),
         count_detections(modalities$ADT, 1:12, list(rep(1:2, 6)), options),
         call_core("decode_embedding", options, state = fit$state, coordinates = EXPECTED_COORDINATES, features = 1:3,
                   modality = 1L),
         call_core("validate_matrix", options, matrix = CITE$ADT), call_core("get_embedding_preset", preset = "paper"))
  }
  expected <- jobs()
  # Each collection visits all that R has loaded, so the full torture takes minutes.
  gctorture2(as.integer(Sys.getenv("NEUROMDAVIS_TORTURE_STEP", 40)))
  actual <- tryCatch(jobs(), finally = gctorture2(0))
  expect_identical(actual, expected)
})

test_that("many calls leave no threads or memory behind", {
  skip_if_not(file.exists("/proc/self/status"), "Needs Linux's /proc")
  status <- function(field) {
    gc()
    as.numeric(gsub("\\D", "", grep(field, readLines("/proc/self/status"), value = TRUE)))
  }
  calls <- function(count) for (i in seq_len(count)) run_embedding(CITE, control = list(epochs = 1), threads = 2)
  # R's own heap takes this long to reach its working size.
  calls(200)
  before <- c(status("^Threads"), status("^VmRSS"))
  calls(200)
  expect_lte(status("^Threads"), before[1] + 2)
  expect_lt(status("^VmRSS") - before[2], 30000)
})

test_that("under a cap on memory, oversized work is refused and R keeps running", {
  skip_if_not(Sys.info()[["sysname"]] == "Linux", "Needs ulimit -v")
  script <- withr::local_tempfile(lines = deparse(quote({
    library(neuromdavis)
    data <- SimulateMultimodal(100, as = "list")
    run <- function(...) RunNeuroMDAVIS(data, threads = 2, verbose = FALSE, control = list(epochs = 1, ...))
    cat(tryCatch(run(shared.layers = c(16384, 16384)), neuromdavis_size_error = conditionMessage), dim(run()$embedding))
  })))
  command <- paste("ulimit -v 3000000; ulimit -t 60;", shQuote(file.path(R.home("bin"), "Rscript")), shQuote(script))
  withr::local_envvar(R_LIBS = paste(.libPaths(), collapse = ":"), OPENBLAS_NUM_THREADS = 1, R_TESTS = "")
  expect_match(system(command, intern = TRUE), "more than this process can have.* 100 2$")
})

test_that("work beyond the machine's memory is refused, even with no limit set", {
  policy_path <- "/proc/sys/vm/overcommit_memory"
  skip_if(!file.exists(policy_path) || readLines(policy_path) == "1", "The kernel may grant any allocation")
  withr::local_options(neuromdavis.max.bytes = Inf)
  expect_classed_error(check_memory(5e13, "This job", "Use fewer cells"), "more than this process can have")
})

test_that("a time limit is an ordinary error, and the next call works", {
  run_with_time_limit <- function() {
    on.exit(setTimeLimit())
    setTimeLimit(elapsed = 0.5, transient = TRUE)
    run_embedding(CITE, control = list(epochs = 1e6))
  }
  expect_error(run_with_time_limit(), "time limit")
  expect_identical(get_coordinates(run_embedding(CITE)), EXPECTED_COORDINATES)
})

test_that("a local seed restores the user's generator", {
  withr::local_preserve_seed()
  set.seed(1, kind = "Wichmann-Hill")
  withr::defer(RNGkind("default"))
  expected <- .Random.seed
  SimulateMultimodal(10, as = "list")
  expect_identical(.Random.seed, expected)
})
