//! The only source of chance. One seed fixes every throw.

use std::ops::RangeInclusive;
use std::time::Duration;

use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

pub struct Dice(Mutex<StdRng>);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(Mutex::new(StdRng::seed_from_u64(seed)))
    }

    pub fn between(&self, range: RangeInclusive<i64>) -> i64 {
        self.0.lock().random_range(range)
    }

    pub fn index(&self, length: usize) -> usize {
        self.0.lock().random_range(0..length)
    }

    pub fn one_in(&self, odds: usize) -> bool {
        self.index(odds) == 0
    }

    pub fn pick<T: Clone>(&self, items: &[T]) -> T {
        items[self.index(items.len())].clone()
    }

    pub fn millis(&self, range: RangeInclusive<u64>) -> Duration {
        Duration::from_millis(self.0.lock().random_range(range))
    }
}

impl frazil_base::Ids for Dice {
    fn random(&self) -> u64 {
        self.0.lock().random()
    }
}
