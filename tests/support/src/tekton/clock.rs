//! Moves recorded times to the present. They keep their order and their resolution of a second, and none is ever
//! in the future or before the run began.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use crate::json::edit_strings;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Speed {
    /// As fast as the API server takes it. Spans then have little or no length.
    #[default]
    Instant,
    /// So many times as fast as the recording. 1.0 keeps every duration.
    Times(f64),
}

pub(super) struct Clock {
    speed: Speed,
    recorded_start: i64,
    /// Where the recording's start lies now. A hold moves it on.
    start: Timestamp,
    /// Recorded second to actual second, fixed once it has been written.
    seconds: BTreeMap<i64, i64>,
}

/// The present, as Kubernetes writes it.
pub(super) fn now() -> String {
    Timestamp::from_second(Timestamp::now().as_second()).unwrap().to_string()
}

impl Clock {
    pub fn new(speed: Speed, recorded_start: Timestamp) -> Self {
        let (recorded_start, start) = (recorded_start.as_second(), Timestamp::now());
        Self { speed, recorded_start, start, seconds: BTreeMap::from([(recorded_start, start.as_second())]) }
    }

    pub fn restarted(&self) -> Self {
        Self::new(self.speed, Timestamp::from_second(self.recorded_start).unwrap())
    }

    pub fn is_instant(&self) -> bool {
        self.speed == Speed::Instant
    }

    /// How long until a frame is due.
    pub fn until(&self, after: Duration) -> Duration {
        match self.speed {
            Speed::Instant => Duration::ZERO,
            Speed::Times(factor) => time_until(self.start + after.div_f64(factor)),
        }
    }

    /// Makes the frame at `after` due now, unless it lies ahead anyway.
    pub fn resume_at(&mut self, after: Duration) {
        if let Speed::Times(factor) = self.speed {
            self.start = self.start.max(Timestamp::now() - after.div_f64(factor));
        }
    }

    /// Skips ahead, so that the frame at `after` and its time `recorded` are the present.
    pub fn jump_to(&mut self, after: Duration, recorded: Timestamp) {
        let now = Timestamp::now();
        if let Speed::Times(factor) = self.speed {
            self.start = now - after.div_f64(factor);
        }
        self.seconds.entry(recorded.as_second()).or_insert(now.as_second());
    }

    /// Rewrites the times in a status, and returns once the last of them has come.
    pub async fn shift(&mut self, status: &mut Value) {
        let mut latest = Timestamp::UNIX_EPOCH;
        edit_strings(status, &mut |key, text| {
            if (key.ends_with("Time") || key.ends_with("At"))
                && let Ok(recorded) = text.parse::<Timestamp>()
            {
                let actual = Timestamp::from_second(self.actual(recorded.as_second())).unwrap();
                latest = latest.max(actual);
                *text = actual.to_string();
            }
        });
        while latest > Timestamp::now() {
            tokio::time::sleep(time_until(latest)).await;
        }
    }

    fn actual(&mut self, recorded: i64) -> i64 {
        let wanted = match self.speed {
            Speed::Instant => Timestamp::now().as_second(),
            Speed::Times(factor) => self.start.as_second() + ((recorded - self.recorded_start) as f64 / factor) as i64,
        };
        let floor = self.seconds.range(..recorded).next_back().map_or(i64::MIN, |(_, actual)| *actual);
        let ceiling = self.seconds.range(recorded..).next().map_or(i64::MAX, |(_, actual)| *actual);
        *self.seconds.entry(recorded).or_insert(wanted.clamp(floor, ceiling))
    }
}

fn time_until(time: Timestamp) -> Duration {
    time.duration_since(Timestamp::now()).try_into().unwrap_or_default()
}
