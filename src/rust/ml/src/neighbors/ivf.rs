//! An inverted file (IVF) index, for distances that each query weights by block of columns.
//!
//! `sum_b w_b |q_b - x_b|^2` is, up to a constant of the query, the inner product of `(-2 w_b q_b, w_b)` with
//! `(x_b, |x_b|^2)`. k-means partitions the points into lists, and a query searches the lists with the
//! nearest centroids.

use compute::random::Rng;
use compute::rows::{build_rows, copy_row, sort_by_bucket};
use compute::{Backend, Context, DeviceMatrix, KnnResult, Probes, Queries, Result, list_block_columns};
use ndarray::{Array2, ArrayView2, s};

use crate::cluster::{KmeansOptions, fit_kmeans};

/// A CPU searches this many queries between checks for an interrupt.
const QUERIES_PER_CALL: usize = 1 << 15;

/// Saved models store these, because the approximate results depend on them.
#[derive(Clone, Debug)]
pub struct IvfOptions {
    /// Up to this many points, the search is exact.
    pub max_exact_point_count: usize,
    /// The mean size of a list.
    pub points_per_list: usize,
    pub kmeans: KmeansOptions,
}

impl Default for IvfOptions {
    fn default() -> Self {
        Self { max_exact_point_count: 3000, points_per_list: 128, kmeans: KmeansOptions::default() }
    }
}

pub struct IvfIndex<B: Backend> {
    block_widths: Vec<usize>,
    /// `None` if the search is exact.
    centroids: Option<B::Matrix>,
    points: B::Matrix,
    list_offsets: Vec<u32>,
    /// The index that a search returns for each row of `points`.
    labels: B::Indices,
}

impl<B: Backend> IvfIndex<B> {
    /// `block_widths` partition the columns. `imputation_variance`, points x blocks, is added to each block's
    /// squared distance.
    pub fn new(
        context: Context<B>,
        points: ArrayView2<f32>,
        block_widths: &[usize],
        imputation_variance: Option<ArrayView2<f32>>,
        options: &IvfOptions,
        rng: &mut Rng,
    ) -> Result<Self> {
        let count = points.nrows();
        let lists = (count > options.max_exact_point_count)
            .then(|| fit_kmeans(context, points, count / options.points_per_list, &options.kmeans, rng))
            .transpose()?;
        Self::from_lists(context.backend, points, block_widths, imputation_variance, lists)
    }

    /// An exact search by Euclidean distance.
    pub fn exact(backend: &B, points: ArrayView2<f32>) -> Result<Self> {
        Self::from_lists(backend, points, &[points.ncols()], None, None)
    }

    /// `lists` are the centroids, and the list of each point.
    fn from_lists(
        backend: &B,
        points: ArrayView2<f32>,
        block_widths: &[usize],
        imputation_variance: Option<ArrayView2<f32>>,
        lists: Option<(Array2<f32>, Vec<u32>)>,
    ) -> Result<Self> {
        let (order, list_offsets) = match &lists {
            Some((centroids, list_of_point)) => {
                sort_by_bucket(list_of_point.iter().copied(), centroids.nrows())
            }
            None => (Vec::from_iter(0..points.nrows() as u32), Vec::new()),
        };
        let upload_centroids = |(centroids, _): (Array2<f32>, _)| {
            let rows = Vec::from_iter(0..centroids.nrows() as u32);
            backend.upload(augment_points(centroids.view(), &rows, block_widths, None))
        };
        Ok(Self {
            block_widths: block_widths.to_vec(),
            centroids: lists.map(upload_centroids).transpose()?,
            points: backend.upload(augment_points(points, &order, block_widths, imputation_variance))?,
            list_offsets,
            labels: backend.upload_indices(&order)?,
        })
    }

    /// Makes searches return `labels[row]` for each row of the points.
    pub fn relabel(self, backend: &B, labels: &[usize]) -> Result<Self> {
        let rows = backend.download_indices(self.labels)?;
        let labels = Vec::from_iter(rows.iter().map(|&row| labels[row as usize] as u32));
        Ok(Self { labels: backend.upload_indices(&labels)?, ..self })
    }

    /// The `count` nearest points to each query, with their squared distances. `weights` is queries x blocks,
    /// and defaults to ones. A higher `probe_count` raises the recall.
    pub fn search(
        &self,
        context: Context<B>,
        queries: ArrayView2<f32>,
        weights: Option<ArrayView2<f32>>,
        count: usize,
        probe_count: usize,
    ) -> Result<KnnResult> {
        let (backend, query_count) = (context.backend, queries.nrows());
        let mut result = backend.zero_knn(query_count, count.min(self.points.nrows()))?;
        for rows in split_queries::<B>(query_count) {
            context.progress.report("Finding neighbors", rows.start, query_count)?;
            let upload = |values: ArrayView2<f32>| backend.upload(values.slice(s![rows.clone(), ..]));
            let (values, weights) = (&upload(queries)?, weights.map(upload).transpose()?);
            let queries = Queries {
                values,
                first_column: 0,
                block_widths: &self.block_widths,
                weights: weights.as_ref(),
            };
            let augmented = backend.augment_queries(queries, 0..rows.len())?;
            self.search_augmented(backend, augmented, (count, probe_count), &mut result, rows.start)?;
        }
        backend.download_knn(result)
    }

    /// As `search`, in the device's memory. The queries are the columns of `values` from `first_column`.
    pub fn search_resident(
        &self,
        Context { backend, progress }: Context<B>,
        (values, first_column): (&B::Matrix, usize),
        weights: Option<&B::Matrix>,
        count: usize,
        probe_count: usize,
    ) -> Result<B::Knn> {
        let mut result = backend.zero_knn(values.nrows(), count.min(self.points.nrows()))?;
        for rows in split_queries::<B>(values.nrows()) {
            progress.report("Finding neighbors", rows.start, values.nrows())?;
            let queries = Queries { values, first_column, block_widths: &self.block_widths, weights };
            let augmented = backend.augment_queries(queries, rows.clone())?;
            self.search_augmented(backend, augmented, (count, probe_count), &mut result, rows.start)?;
        }
        Ok(result)
    }

    fn search_augmented(
        &self,
        backend: &B,
        [queries, constants]: [B::Matrix; 2],
        (count, probe_count): (usize, usize),
        result: &mut B::Knn,
        first_row: usize,
    ) -> Result<()> {
        let find_lists = |centroids: &B::Matrix| {
            backend.search_top_k(&queries, centroids, None, probe_count.min(centroids.nrows()))
        };
        let lists = self.centroids.as_ref().map(find_lists).transpose()?;
        let probes = lists.as_ref().map(|lists| Probes { list_offsets: &self.list_offsets, lists });
        let found = backend.search_top_k(&queries, &self.points, probes, count.min(self.points.nrows()))?;
        backend.store_neighbors(result, first_row, &found, &self.labels, &constants);
        Ok(())
    }
}

fn split_queries<B: Backend>(query_count: usize) -> impl Iterator<Item = std::ops::Range<usize>> {
    let size = QUERIES_PER_CALL * B::BLOCK_SCALE;
    (0..query_count).step_by(size).map(move |first| first..query_count.min(first + size))
}

/// The `rows` of `points`, each followed by the squared norms of its blocks plus their `variances`.
fn augment_points(
    points: ArrayView2<f32>,
    rows: &[u32],
    block_widths: &[usize],
    variances: Option<ArrayView2<f32>>,
) -> Array2<f32> {
    build_rows((rows.len(), points.ncols() + block_widths.len()), |index, out| {
        let (row, (values, norms)) = (rows[index] as usize, out.split_at_mut(points.ncols()));
        copy_row(values, points, row);
        for (block, columns) in list_block_columns(block_widths).enumerate() {
            let norm: f32 = values[columns].iter().map(|x| x * x).sum();
            norms[block] = norm + variances.map_or(0.0, |variances| variances[[row, block]]);
        }
    })
}
