#' How inputs are resolved
#'
#' Every function reads its input through one step. Its decisions are shown with `verbose = TRUE` and stored in the
#' model, so a query is read as its reference was.
#'
#' 1. What you declare is binding: `layer`, `kinds`, `features`, `unmeasured`, and the object's feature types.
#' 2. Otherwise the data is taken as it is, unless it has a pattern that only a tool produces.
#' 3. For genes and peaks, the samples are the layers, `batch` and `group.by`. No other column changes a result.
#' 4. Ambiguous input is an error that names the cause, and the argument that settles it.
#'
#' @section Layers:
#' Counts are read where they exist, and fractional counts from ambient-RNA correction are counts. An SCT assay, a data
#' layer with negative values (dsb), an assay with no counts, a prediction's target and `layer = "data"` are read as you
#' normalized them. A `data` or `logcounts` layer that holds raw counts in any sample, or that only some samples have,
#' is passed over for the counts. `layer = "counts"` reads any non-negative values as counts.
#'
#' Seurat 5 layers such as `counts.a` and `counts.b` are samples if their cells are disjoint. Where they overlap, the
#' layer named `counts` is read, and a backup such as `counts.raw` only if `layer` names it.
#'
#' @section Kinds and feature types:
#' An assay is `"rna"`, `"adt"`, `"atac"` or `"other"`, by its features or a standard name, unless `kinds` gives it. Of
#' the rest, a small panel of dense counts is `"adt"`, other counts are `"rna"`, and other values are `"other"`.
#'
#' A matrix whose feature metadata has several types (`Type`, `feature_types` or `modality`), or with one layer for each
#' type, is split. Its name then selects the genes, and `"ADT"`, `"ATAC"` or the type's own label select the others.
#'
#' Hashtags, guides, control probes, isotype controls and antibodies among the genes are left out, unless `features` or
#' `assays` names them. The isotype controls of a prediction's target are predicted.
#'
#' @section Feature names:
#' One matcher serves samples, queries and `features`. It tries the exact name first, and then:
#'
#' * Genes: any letter case, Ensembl identifiers without their version, and symbol or identifier columns in the feature
#'   metadata.
#' * Antibodies: names without punctuation or TotalSeq, AbSeq, clone and barcode suffixes, and common aliases such as
#'   PD-1 for CD279. Different species, clones, alleles and isoforms are never matched.
#' * Peaks: the overlap of intervals, from names in any usual spelling, `rowRanges` or coordinate columns.
#'
#' A gene or antibody is matched only where it is unique on both sides. Within an assay, rows with equivalent names are
#' joined only if no sampled cell has counts in both, as after `merge()`. `feature.map` renames any others.
#'
#' @section Unmeasured features:
#' `merge()` and `JoinLayers()` fill the features that a sample lacks with zeros. These count as unmeasured:
#'
#' * Genes or peaks that are zero or absent throughout a sample or query, if many of them are ones that every kind of
#'   cell has elsewhere. Markers, viral genes and genes that `min.cells` removed therefore stay zeros.
#' * Antibodies and peaks that a layer has no rows for, and any feature that a query has no row for.
#' * An antibody that is zero throughout a sample or query, and has background counts elsewhere. In denoised data, the
#'   other samples must have the same kinds of cells. Any categorical metadata column can identify these samples.
#'
#' `unmeasured` replaces this search with an exact mask, or turns it off. Peaks that some sample lacks are not used for
#' training.
#'
#' A cell with no counts in a modality lacks it, unless the panel has fewer than 8 features. Barcodes with no counts at
#' all share one point of an embedding.
#'
#' @section Queries:
#' A query's assay is found by its name, or else by its features. Log-normalized values in another base or scale
#' factor are converted, and RNA counts are normalized like the reference, SCT included. A clearly different scale is an
#' error. So is a reduction whose loadings, or whose relation to the genes, differ from the reference's. `layer`
#' declares that the query is on the reference's scale.
#'
#' @section Results of this package:
#' The metadata column `neuromdavis.outputs` lists what this package wrote for each cell. It survives `merge()`,
#' `cbind()`, subsetting, `DietSeurat()` and conversion between containers, so a rerun replaces those results and no
#' others. A prediction is an input only where you name it.
#'
#' @section Matrices on disk:
#' DelayedArray and BPCells matrices are read in blocks. One that is stored by feature is first transposed into
#' [tempdir()], which takes 12 bytes for each nonzero value.
#'
#' @name neuromdavis-inputs
#' @seealso [RunNeuroMDAVIS()], [ProjectNeuroMDAVIS()] and [PredictModality()].
NULL
