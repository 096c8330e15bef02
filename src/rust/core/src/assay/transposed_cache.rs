//! Temporary files that hold a feature-major matrix by ranges of cells, so that a cell is read without a scan of
//! the whole matrix.
//!
//! Each strip of features appends one segment to the file of each range. A segment is a sequence of 32-bit words:
//! the number of words in a value, the offsets of the range's cells, their rows, and their values. The values of a
//! strip are float32 if that is exact.

use std::fs::{self, OpenOptions};
use std::io::{self, Read, Write};
use std::ops::Range;
use std::path::PathBuf;

use compute::rows::sort_by_bucket;
use compute::{Error, Result};

use super::{Block, MatrixView};

pub struct TransposedCache {
    pub directory: PathBuf,
    pub cell_count: usize,
    pub cells_per_file: usize,
}

struct Segment<'a> {
    indptr: &'a [u32],
    rows: &'a [u32],
    values: &'a [u32],
}

impl TransposedCache {
    /// `strip` is a valid cells x features matrix, whose columns are `features`.
    pub fn append_strip(&self, strip: MatrixView, features: Range<usize>) -> Result<()> {
        let columns = || (0..features.len()).map(|column| strip.get_column(column));
        let is_narrow = columns().all(|column| column.values.iter().all(|&x| f64::from(x as f32) == x));
        let value_width = if is_narrow { 1 } else { 2 };
        // Entries are bucketed by file first, so that each bucket is then sorted in cache.
        let mut buckets = vec![Vec::new(); self.cell_count.div_ceil(self.cells_per_file)];
        let cells_per_file = self.cells_per_file as u32;
        for (feature, column) in features.clone().zip(columns()) {
            column.visit(|cell, value| {
                let (file, index) = (cell as u32 / cells_per_file, cell as u32 % cells_per_file);
                buckets[file as usize].push((index, feature as u32, value));
            });
        }
        for (file, bucket) in buckets.into_iter().enumerate() {
            let (order, offsets) = sort_by_bucket(bucket.iter().map(|entry| entry.0), self.count_cells(file));
            let entries = || order.iter().map(|&index| bucket[index as usize]);
            let mut words = [&[value_width], &offsets[..]].concat();
            words.extend(entries().map(|entry| entry.1));
            match is_narrow {
                true => words.extend(entries().map(|entry| (entry.2 as f32).to_bits())),
                false => words.extend(entries().flat_map(|entry| bytemuck::cast::<f64, [u32; 2]>(entry.2))),
            }
            let writer = OpenOptions::new().create(true).append(true).open(self.get_path(file));
            writer
                .and_then(|mut writer| writer.write_all(bytemuck::cast_slice(&words)))
                .map_err(|error| self.describe_error(&error))?;
        }
        Ok(())
    }

    /// `cells` are in increasing order.
    pub fn read_cells(&self, cells: &[u32]) -> Result<Block> {
        let (mut block, mut words) = (Block { indptr: vec![0], ..Block::default() }, Vec::new());
        let get_file = |&cell: &u32| cell as usize / self.cells_per_file;
        for cells in cells.chunk_by(|a, b| get_file(a) == get_file(b)) {
            let file = get_file(&cells[0]);
            let segments =
                self.read_segments(file, &mut words).map_err(|error| self.describe_error(&error))?;
            for index in cells.iter().map(|&cell| cell as usize % self.cells_per_file) {
                for Segment { indptr, rows, values } in &segments {
                    let range = indptr[index] as usize..indptr[index + 1] as usize;
                    block.rows.extend(rows[range.clone()].iter().map(|&row| row as i32));
                    if values.len() == rows.len() {
                        block
                            .values
                            .extend(values[range].iter().map(|&bits| f64::from(f32::from_bits(bits))));
                    } else {
                        let pairs = values.as_chunks::<2>().0[range].iter();
                        block.values.extend(pairs.map(|&pair| bytemuck::cast::<_, f64>(pair)));
                    }
                }
                block.indptr.push(block.rows.len() as i32);
            }
        }
        Ok(block)
    }

    fn read_segments<'a>(&self, file: usize, words: &'a mut Vec<u32>) -> io::Result<Vec<Segment<'a>>> {
        let mut reader = fs::File::open(self.get_path(file))?;
        words.resize(reader.metadata()?.len() as usize / size_of::<u32>(), 0);
        reader.read_exact(bytemuck::cast_slice_mut(words))?;
        let cell_count = self.count_cells(file);
        let (mut remaining, mut segments) = (&words[..], Vec::new());
        while let Some(&value_width) = remaining.split_off_first() {
            let mut take = |length: usize| remaining.split_off(..length).ok_or(io::ErrorKind::UnexpectedEof);
            let indptr = take(cell_count + 1)?;
            let rows = take(indptr[cell_count] as usize)?;
            segments.push(Segment { indptr, rows, values: take(rows.len() * value_width as usize)? });
        }
        Ok(segments)
    }

    fn count_cells(&self, file: usize) -> usize {
        self.cells_per_file.min(self.cell_count - file * self.cells_per_file)
    }

    fn get_path(&self, file: usize) -> PathBuf {
        self.directory.join(file.to_string())
    }

    fn describe_error(&self, error: &io::Error) -> Error {
        Error::Input(format!("The temporary copy in \"{}\" failed: {error}.", self.directory.display()))
    }
}
