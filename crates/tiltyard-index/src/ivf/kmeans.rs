//! Lloyd's k-means, with fixed seeds, so that the same vectors always give the same centroids.

use std::sync::atomic::{AtomicUsize, Ordering};

use rand::rngs::StdRng;
use rand::seq::index::sample;
use rand::{Rng, SeedableRng};

use super::Metric;
use crate::cores;

const ROUNDS: usize = 12;
/// More centroids than this are found in two levels, which takes about their square root of the work.
const FLAT_LIMIT: usize = 256;
/// Rounds over all centroids, which mend the borders between the groups of the upper level.
const JOINT_ROUNDS: usize = 3;
const VECTORS_PER_TASK: usize = 1024;

/// `work` for each number below `count`, on all cores.
pub(super) fn in_parallel<T: Send>(count: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let next = AtomicUsize::new(0);
    let share = || {
        let numbers = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        numbers.take_while(|number| *number < count).map(|number| (number, work(number))).collect::<Vec<_>>()
    };
    let mut results = std::thread::scope(|scope| {
        let spawn = |_| std::thread::Builder::new().spawn_scoped(scope, share).ok();
        let (helpers, mut results) = (Vec::from_iter((1..cores().min(count)).filter_map(spawn)), share());
        for helper in helpers {
            results.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        results
    });
    results.sort_unstable_by_key(|(number, _)| *number);
    results.into_iter().map(|(_, result)| result).collect()
}

/// At least one vector, one after the other.
#[derive(Clone, Copy)]
pub(super) struct Points<'a> {
    pub(super) numbers: &'a [f32],
    pub(super) dimension: usize,
    /// Whether the work on them is shared among the cores.
    pub(super) is_parallel: bool,
}

impl Points<'_> {
    fn len(self) -> usize {
        self.numbers.len() / self.dimension
    }

    fn get(&self, position: usize) -> &[f32] {
        &self.numbers[position * self.dimension..][..self.dimension]
    }

    /// With fewer vectors than `count`, some centroids repeat.
    pub(super) fn centroids(self, count: usize) -> Vec<f32> {
        if count <= FLAT_LIMIT {
            let chosen = sample(&mut StdRng::seed_from_u64(0), self.len(), count.min(self.len())).into_vec();
            let first = chosen.iter().cycle().take(count).flat_map(|position| self.get(*position)).copied().collect();
            return self.improve(first, ROUNDS);
        }
        let upper = self.centroids(count.isqrt().min(FLAT_LIMIT));
        let mut groups = vec![Vec::new(); upper.len() / self.dimension];
        for (position, group) in self.assign(&upper).into_iter().enumerate() {
            groups[group].push(position);
        }
        // Vectors that are all alike stay together.
        if groups.iter().any(|group| group.len() == self.len()) {
            return self.improve(upper.into_iter().cycle().take(count * self.dimension).collect(), JOINT_ROUNDS);
        }
        let before: Vec<usize> =
            groups.iter().scan(0, |sum, group| Some(std::mem::replace(sum, *sum + group.len()))).collect();
        let lower = in_parallel(groups.len(), |group| {
            let share = |vectors: usize| vectors * count / self.len();
            let share = share(before[group] + groups[group].len()) - share(before[group]);
            let numbers: Vec<f32> = groups[group].iter().flat_map(|position| self.get(*position)).copied().collect();
            if share == 0 {
                Vec::new()
            } else {
                Points { numbers: &numbers, is_parallel: false, ..self }.centroids(share)
            }
        });
        self.improve(lower.concat(), JOINT_ROUNDS)
    }

    /// The nearest centroid of each vector.
    pub(super) fn assign(self, centroids: &[f32]) -> Vec<usize> {
        let assign = |numbers: &[f32]| {
            let mut distances = vec![0.0; centroids.len() / self.dimension];
            Vec::from_iter(
                numbers.chunks_exact(self.dimension).map(|it| Metric::L2.nearest(it, centroids, &mut distances)),
            )
        };
        if !self.is_parallel {
            return assign(self.numbers);
        }
        let tasks: Vec<_> = self.numbers.chunks(VECTORS_PER_TASK * self.dimension).collect();
        in_parallel(tasks.len(), |task| assign(tasks[task])).concat()
    }

    fn improve(self, mut centroids: Vec<f32>, rounds: usize) -> Vec<f32> {
        let (mut rng, mut earlier) = (StdRng::seed_from_u64(1), Vec::new());
        for _ in 0..rounds {
            let assigned = self.assign(&centroids);
            if assigned == earlier {
                break;
            }
            let (mut sums, mut sizes) = (vec![0.0_f64; centroids.len()], vec![0_u32; centroids.len() / self.dimension]);
            for (vector, &centroid) in self.numbers.chunks_exact(self.dimension).zip(&assigned) {
                sizes[centroid] += 1;
                sums[centroid * self.dimension..]
                    .iter_mut()
                    .zip(vector)
                    .for_each(|(sum, number)| *sum += f64::from(*number));
            }
            let all = centroids.chunks_exact_mut(self.dimension).zip(sums.chunks_exact(self.dimension)).zip(sizes);
            for ((centroid, sums), size) in all {
                match size {
                    0 => centroid.copy_from_slice(self.get(rng.random_range(0..self.len()))),
                    _ => centroid.iter_mut().zip(sums).for_each(|(mean, sum)| *mean = (sum / f64::from(size)) as f32),
                }
            }
            earlier = assigned;
        }
        centroids
    }
}
