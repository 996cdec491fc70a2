//! The watch streams in `tests/data/recordings`.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value;

use super::{has_ended, uid};
use crate::{condition, read, root};

const SUFFIX: &str = ".watch.jsonl";

/// One state of one object.
pub(super) struct Frame {
    /// Since the run appeared.
    pub after: Duration,
    pub object: Value,
    /// Whether an instant replay writes it. That keeps each object's first and last state, and its state at the hold.
    pub essential: bool,
}

pub(super) struct Recording {
    pub frames: Vec<Frame>,
    /// A held run waits before this frame.
    pub hold: usize,
}

fn folder() -> PathBuf {
    root().join("tests/data/recordings")
}

/// The names of all recordings.
pub fn recordings() -> Vec<String> {
    let files = folder().read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut names: Vec<_> = files.filter_map(|file| file.strip_suffix(SUFFIX).map(String::from)).collect();
    names.sort();
    names
}

pub(super) fn find(name: &str) -> Option<Arc<Recording>> {
    static LOADED: LazyLock<Mutex<HashMap<String, Option<Arc<Recording>>>>> = LazyLock::new(Mutex::default);
    let load = || {
        let path = folder().join(format!("{name}{SUFFIX}"));
        path.is_file().then(|| Arc::new(Recording::parse(&read(path))))
    };
    LOADED.lock().entry(name.into()).or_insert_with(load).clone()
}

impl Recording {
    fn parse(stream: &str) -> Self {
        let lines: Vec<Value> = stream.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        let millis = |line: &Value| line["afterMs"].as_u64().unwrap();
        let objects: Vec<_> = lines.iter().map(|line| &line["object"]).collect();
        let root = uid(objects[0]);

        let runs =
            |object: &&Value| object["kind"] == "TaskRun" && condition(object, "Succeeded")["reason"] == "Running";
        let root_ends = objects.iter().position(|object| uid(object) == root && has_ended(object)).unwrap();
        let hold = objects.iter().position(runs).map_or(root_ends, |index| index + 1);

        let frames = lines.iter().enumerate().map(|(index, line)| {
            let until = if index < hold { hold } else { objects.len() };
            let superseded = objects[index + 1..until].iter().any(|later| uid(later) == uid(objects[index]));
            Frame {
                after: Duration::from_millis(millis(line) - millis(&lines[0])),
                object: line["object"].clone(),
                essential: line["type"] == "ADDED" || !superseded,
            }
        });
        Self { frames: frames.collect(), hold }
    }

    /// The top-level run as it was created.
    pub fn root(&self) -> &Value {
        &self.frames[0].object
    }
}
