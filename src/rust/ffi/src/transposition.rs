//! Jobs that write and read the temporary copy of a matrix that is stored by feature. They run on R's thread,
//! because another job may be waiting for their blocks.

use compute::Error;
use extendr_api::prelude::*;
use neuromdavis_core::assay::{Block, TransposedCache, has_valid_structure};

use crate::job::run_job;
use crate::matrix::ProtectedMatrix;
use crate::request::Indices;

requests! {
    struct CacheRequest {
        directory: String,
        cell_count: usize,
        cells_per_file: usize,
    }

    struct StripRequest {
        cache: CacheRequest,
        /// Cells x consecutive features.
        strip: ProtectedMatrix,
        features: Indices,
    }

    struct CellsRequest {
        cache: CacheRequest,
        cells: Indices,
    }
}

impl From<CacheRequest> for TransposedCache {
    fn from(CacheRequest { directory, cell_count, cells_per_file }: CacheRequest) -> Self {
        Self { directory: directory.into(), cell_count, cells_per_file }
    }
}

#[extendr]
fn append_transposed_strip(request: Robj) -> List {
    run_job(request, |StripRequest { cache, strip, features: Indices(features) }| {
        if !has_valid_structure(strip.view(), cache.cell_count, features.len()) {
            return Err(Error::Input("Its indices exceed its number of cells.".into()));
        }
        let first = features[0] as usize;
        TransposedCache::from(cache).append_strip(strip.view(), first..first + features.len())
    })
}

#[extendr]
fn read_transposed_cells(request: Robj) -> List {
    run_job(request, |CellsRequest { cache, cells }| {
        let Block { indptr, rows, values } = TransposedCache::from(cache).read_cells(&cells.0)?;
        Ok(list!(p = indptr, i = rows, x = values))
    })
}

extendr_module! {
    mod transposition;
    fn append_transposed_strip;
    fn read_transposed_cells;
}
