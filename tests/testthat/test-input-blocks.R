write_to_disk <- function(counts, write) {
  lapply(counts, function(x) `dimnames<-`(write(x, tempfile(fileext = ".h5")), dimnames(x)))
}

test_that("matrices on disk give the result of those in memory", {
  skip_if_not_installed("HDF5Array")
  shuffled <- subset_counts(CITE, c(240:101, 1:100))
  writers <- list(HDF5Array::writeHDF5Array, function(x, file) HDF5Array::writeHDF5Array(x, file, as.sparse = TRUE))
  for (write in writers) {
    files <- write_to_disk(shuffled, write)
    expect_identical(get_coordinates(run_embedding(build_container(files, "SingleCellExperiment"))),
                     EXPECTED_COORDINATES)
    expect_identical(get_projected_coordinates(run_projection(files, FIT)),
                     get_projected_coordinates(run_projection(CITE, FIT)))
    expect_identical(predict_adt(files)$predicted_ADT, predict_adt(shuffled)$predicted_ADT)
  }
})

test_that("a block has a delayed matrix's values, whatever its type, operations and columns", {
  skip_if_not_installed("DelayedArray")
  operations <- list(identity, log1p, function(x) x + 1, function(x) x > 1, function(x) x[150:1, 240:1],
                     function(x) x * 0)
  for (operation in operations) for (columns in list(integer(), 7, c(2, 50, 240))) {
    actual <- read_block(operation(DelayedArray::DelayedArray(CITE$RNA)), columns, "RNA")
    expect_s4_class(actual, "dgCMatrix")
    expect_equal(as.matrix(actual), 1 * operation(as.matrix(CITE$RNA))[, columns, drop = FALSE], ignore_attr = TRUE)
  }
})

test_that("a large matrix is read in blocks, never whole", {
  skip_if_not_installed("DelayedArray")
  wide <- Matrix::sparseMatrix(1:3000, 1:3000, x = 1, dims = c(20000, 3000))
  sizes <- unlist(map_blocks(make_column_reader(DelayedArray::DelayedArray(wide)), dim(wide),
                             function(block, columns) ncol(block)))
  expect_identical(sum(sizes), 3000L)
  expect_gt(length(sizes), 2)
})

test_that("a Seurat 5 layer on disk goes through the same reader", {
  skip_if_not(has_seurat5(), "Layers came with Seurat 5")
  # A stand-in with the interface of a BPCells matrix: it can be subset and coerced, and nothing else.
  where <- environment()
  methods::setClass("IterableMatrix", methods::representation(values = "ANY"), where = where)
  withr::defer(methods::removeClass("IterableMatrix", where))
  methods::setMethod("dim", "IterableMatrix", function(x) dim(x@values), where = where)
  methods::setMethod("dimnames", "IterableMatrix", function(x) dimnames(x@values), where = where)
  rewrap <- function(x, values) methods::initialize(x, values = values)
  methods::setMethod("dimnames<-", "IterableMatrix", function(x, value) rewrap(x, `dimnames<-`(x@values, value)),
                     where = where)
  methods::setMethod("[", "IterableMatrix", function(x, i, j, ..., drop) rewrap(x, x@values[, j, drop = FALSE]),
                     where = where)
  methods::setAs("IterableMatrix", "dgCMatrix", function(from) from@values, where = where)
  object <- build_container(CITE, "Seurat")
  object@assays$RNA@layers$counts <- methods::new("IterableMatrix", values = object@assays$RNA@layers$counts)
  expect_identical(get_coordinates(run_embedding(object)), EXPECTED_COORDINATES)
})

test_that("a file that fails in mid-run is an error that names the assay", {
  skip_if_not_installed("HDF5Array")
  files <- write_to_disk(CITE, HDF5Array::writeHDF5Array)
  input <- read_modalities(files, new_execution_options())
  unlink(DelayedArray::path(files$ADT))
  expect_classed_error(read_probe(input$modalities$ADT, new_execution_options()), "\"ADT\" could not be read")
  expect_identical(get_coordinates(run_embedding(CITE)), EXPECTED_COORDINATES)
})

# A 10x file with each column's rows in decreasing order, as Cell Ranger writes them.
write_tenx_matrix <- function(counts) {
  file <- tempfile(fileext = ".h5")
  reversed <- order(rep(seq_len(ncol(counts)), diff(counts@p)), -counts@i)
  datasets <- list(data = utils::type.convert(counts@x[reversed], as.is = TRUE),
                   indices = counts@i[reversed], indptr = counts@p, shape = dim(counts),
                   genes = rownames(counts), barcodes = colnames(counts))
  rhdf5::h5createFile(file)
  rhdf5::h5createGroup(file, "matrix")
  for (name in names(datasets)) rhdf5::h5write(datasets[[name]], file, paste0("matrix/", name))
  # Where HDF5Array and rhdf5 share the system library, h5mread() clears the error handler that this call needs.
  rhdf5::h5errorHandling("normal")
  HDF5Array::TENxMatrix(file, "matrix")
}

test_that("sparse files stored by cell or by feature give their blocks under any delayed operation", {
  skip_if_not_installed("HDF5Array")
  withr::local_seed(1)
  counts <- abs(Matrix::rsparsematrix(30, 5000, 0.1, dimnames = list(1:30, 1:5000)))
  transposed <- write_tenx_matrix(Matrix::t(counts))
  files <- list(write_tenx_matrix(counts), DelayedArray::t(transposed))
  expect_identical(vapply(files, is_stored_by_feature, NA), c(FALSE, TRUE))
  operations <- list(identity, log1p, function(x) x[c(30:9, 2), 5000:3], function(x) x[c(1, 1, 2), ],
                     function(x) x[, c(5, 5, 9, 1:4997)])
  for (file in files) for (operation in operations) {
    read <- make_block_reader(operation(file), "RNA")
    for (columns in list(integer(), 7, 2040:2060, c(2, 50, 4500), 1:4, seq(1, 4900, 7))) {
      block <- read(columns)
      actual <- Matrix::sparseMatrix(c(block@i) + 1L, p = block@p, x = c(block@x), dims = dim(block))
      expect_equal(as.matrix(actual), as.matrix(operation(counts)[, columns, drop = FALSE]), ignore_attr = TRUE)
    }
  }
})

test_that("sparse files give the result of matrices in memory", {
  skip_if_not_installed("HDF5Array")
  transposed <- write_tenx_matrix(Matrix::t(CITE$RNA))
  files <- list(RNA = DelayedArray::t(transposed), ADT = write_tenx_matrix(CITE$ADT))
  expect_identical(get_coordinates(run_embedding(files)), EXPECTED_COORDINATES)
})

test_that("a dense h5ad file gives the result of a matrix in memory", {
  skip_if_not_installed("HDF5Array")
  file <- tempfile(fileext = ".h5ad")
  HDF5Array::writeHDF5Array(unname(as.matrix(CITE$RNA)), file, "X")
  counts <- `dimnames<-`(suppressWarnings(HDF5Array::H5ADMatrix(file)), dimnames(CITE$RNA))
  expect_identical(get_coordinates(run_embedding(replace_assays(RNA = counts))), EXPECTED_COORDINATES)
})
