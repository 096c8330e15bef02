//! Borrows R's matrices for the core.

use extendr_api::prelude::*;
use neuromdavis_core::assay::{Block, MatrixView};

use crate::request::{FromR, ParseResult};

/// The vectors of a dgCMatrix or a base matrix, protected from R's garbage collector.
pub struct ProtectedMatrix {
    values: Robj,
    /// The values of a block from disk, if it holds integers.
    converted_values: Option<Vec<f64>>,
    /// The slots `p` and `i` of a dgCMatrix.
    sparse_slots: Option<(Robj, Robj)>,
    pub shape: (usize, usize),
}

impl FromR for ProtectedMatrix {
    fn from_r(matrix: Robj) -> ParseResult<Self> {
        let get_slot = |name: &str| matrix.get_attrib(name).unwrap_or_default();
        if !matrix.is_s4() {
            return Ok(Self {
                shape: (matrix.nrows(), matrix.ncols()),
                values: matrix,
                converted_values: None,
                sparse_slots: None,
            });
        }
        let dim = get_slot("Dim").as_integer_vector().ok_or("expected a dgCMatrix")?;
        let (shape, sparse_slots) =
            ((dim[0] as usize, dim[1] as usize), Some((get_slot("p"), get_slot("i"))));
        let values = get_slot("x");
        let convert = |&x: &i32| if x.is_na() { f64::NAN } else { x.into() };
        let converted_values = values.as_integer_slice().map(|values| values.iter().map(convert).collect());
        Ok(Self { values, converted_values, sparse_slots, shape })
    }
}

impl ProtectedMatrix {
    /// A slot of the wrong type is empty here, which validation reports as an invalid structure.
    pub fn view(&self) -> MatrixView<'_> {
        let values = self.converted_values.as_deref().unwrap_or_else(|| borrow_doubles(&self.values));
        match &self.sparse_slots {
            Some((indptr, rows)) => MatrixView::Sparse {
                indptr: indptr.as_integer_slice().unwrap_or_default(),
                rows: rows.as_integer_slice().unwrap_or_default(),
                values,
            },
            None => MatrixView::Dense { rows: self.shape.0, values },
        }
    }

    /// Copies a dgCMatrix.
    pub fn into_block(mut self) -> Block {
        let converted_values = self.converted_values.take();
        let MatrixView::Sparse { indptr, rows, values } = self.view() else {
            panic!("a block must be sparse")
        };
        Block {
            indptr: indptr.to_vec(),
            rows: rows.to_vec(),
            values: converted_values.unwrap_or_else(|| values.to_vec()),
        }
    }
}

/// extendr asks for a writable pointer, at which R copies a vector that shares its data with another, as a
/// matrix does after `dimnames<-`.
fn borrow_doubles(vector: &Robj) -> &[f64] {
    unsafe extern "C" {
        fn REAL_RO(vector: *mut std::ffi::c_void) -> *const f64;
    }
    if !vector.is_real() || vector.is_empty() {
        return &[];
    }
    // SAFETY: this runs on R's thread, and `vector` is a protected vector of `len()` doubles.
    unsafe { std::slice::from_raw_parts(REAL_RO(vector.get().cast()), vector.len()) }
}
