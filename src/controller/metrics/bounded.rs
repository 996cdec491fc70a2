//! A metric whose labels cannot grow without end.

use parking_lot::Mutex;
use prometheus_client::{
    encoding::EncodeMetric,
    metrics::{TypedMetric, family::Family},
    registry::Registry,
};

/// Label sets of one metric. Beyond these, names from outside become [`OVERFLOW`].
pub const SERIES: usize = 2_500;
pub const OVERFLOW: &str = "_OTHER";

#[derive(Clone, Copy)]
pub enum Label<'a> {
    /// One of a few words in our code.
    Fixed(&'static str, &'static str),
    /// A name that a user or another system chose.
    Outside(&'static str, &'a str),
}

pub struct Bounded<M> {
    family: Family<Vec<(&'static str, String)>, M>,
    made: Mutex<usize>,
}

impl<M: EncodeMetric + TypedMetric + Clone + std::fmt::Debug + Send + Sync + 'static> Bounded<M> {
    pub fn new(registry: &mut Registry, name: &str, help: &str, make: fn() -> M) -> Self {
        let family = Family::new_with_constructor(make);
        registry.register(name, help, family.clone());
        Self { family, made: Mutex::new(0) }
    }

    /// The series with these labels, which starts at zero.
    pub fn series(&self, labels: &[Label]) -> M {
        let key = |overflow: bool| {
            let pair = |label: &Label| match *label {
                Label::Outside(name, _) if overflow => (name, OVERFLOW.to_owned()),
                Label::Outside(name, value) | Label::Fixed(name, value) => (name, value.to_owned()),
            };
            labels.iter().map(pair).collect()
        };
        let exact = key(false);
        let mut made = self.made.lock();
        if let Some(series) = self.family.get(&exact) {
            return series.clone();
        }
        *made += 1;
        self.family.get_or_create_owned(&if *made <= SERIES { exact } else { key(true) })
    }
}
