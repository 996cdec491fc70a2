//! Finds the CDEvents in a message. Producers mislabel their bodies, so only the shape counts.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Map, Value, value::RawValue};

use super::{CdEvent, normalise::too_deep};
use crate::model::{limits, text::quoted, trace::TraceParent};

/// Envelopes and strings around one event. A bridge may wrap what was wrapped already.
const WRAPPINGS: usize = 6;

/// The events of one message.
#[derive(Debug)]
pub enum Body {
    Single(Reading),
    /// Each is read on its own, so that a bad one costs no other.
    Batch(Vec<Result<Reading, String>>),
}

#[derive(Debug)]
pub struct Reading {
    pub event: CdEvent,
    /// The `traceparent` extension of a structured envelope.
    pub envelope_traceparent: Option<TraceParent>,
    pub departures: Vec<String>,
}

pub fn too_large() -> String {
    format!("the body is larger than the limit of {} KiB. Send a link to large data", limits::EVENT_BYTES / 1024)
}

impl Body {
    /// Reads a bare CDEvent, a structured CloudEvent that holds one, or an array of either.
    pub fn read(bytes: &[u8]) -> Result<Self, String> {
        if bytes.len() > limits::EVENT_BYTES {
            return Err(too_large());
        }
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii_end();
        if !bytes.trim_ascii_start().starts_with(b"[") {
            return unwrap(parse("the body", bytes)?).map(Self::Single);
        }
        let items: Vec<&RawValue> =
            serde_json::from_slice(bytes).map_err(|error| not_json("the body", bytes, &error))?;
        if items.len() > limits::BATCH_EVENTS {
            return Err(format!("the batch has more than the limit of {} events. Split it", limits::BATCH_EVENTS));
        }
        Ok(Self::Batch(items.iter().map(|item| unwrap(parse("the event", item.get().as_bytes())?)).collect()))
    }

    pub fn into_readings(self) -> Vec<Result<Reading, String>> {
        match self {
            Self::Single(reading) => vec![Ok(reading)],
            Self::Batch(readings) => readings,
        }
    }
}

fn parse(what: &str, bytes: &[u8]) -> Result<Value, String> {
    serde_json::from_slice(bytes).map_err(|error| not_json(what, bytes, &error))
}

fn not_json(what: &str, bytes: &[u8], error: &serde_json::Error) -> String {
    if bytes.trim_ascii().is_empty() {
        format!("{what} is empty. Send a CDEvent as JSON")
    } else if error.to_string().starts_with("recursion limit") {
        too_deep()
    } else if is_java_debug_text(bytes) {
        format!(
            "{what} is the debug text of a Java object, not JSON, as the HTTP sink of the Jenkins CDEvents plugin \
             sends it. Send the event as JSON"
        )
    } else {
        format!("{what} is not JSON: {error}")
    }
}

/// Whether this looks like `CloudEvent{id='…'` or `dev.cdevents.Event@1b6d3586`.
fn is_java_debug_text(bytes: &[u8]) -> bool {
    let bytes = bytes.trim_ascii_start();
    let name = bytes.iter().take_while(|byte| byte.is_ascii_alphanumeric() || b"._$".contains(byte)).count();
    name > 0 && bytes.get(name).is_some_and(|next| b"{[(@".contains(next))
}

fn unwrap(mut value: Value) -> Result<Reading, String> {
    let mut envelope_traceparent = None;
    let mut departures = Vec::new();
    for _ in 0..WRAPPINGS {
        value = match value {
            Value::String(text) => {
                departures.push("the event is a string of JSON, and was parsed once more".to_owned());
                parse("the string in place of the event", text.as_bytes())?
            }
            Value::Object(mut envelope) if is_envelope(&envelope) => {
                let extension = envelope.get("traceparent").and_then(Value::as_str).and_then(TraceParent::parse);
                // The innermost is nearest to the first sender.
                envelope_traceparent = extension.or(envelope_traceparent);
                let data = take_data(&mut envelope)?;
                departures.extend(disagreements(&envelope, &data["context"]));
                data
            }
            bare => {
                let (event, own) = CdEvent::read(bare)?;
                departures.extend(own);
                return Ok(Reading { event, envelope_traceparent, departures });
            }
        };
    }
    Err(format!("the event is wrapped more than the limit of {} times", WRAPPINGS - 1))
}

fn is_envelope(object: &Map<String, Value>) -> bool {
    // An envelope may have an extension named `context`, but that is never an object.
    !object.get("context").is_some_and(Value::is_object)
        && ["specversion", "data", "data_base64"].iter().any(|key| object.contains_key(*key))
}

fn take_data(envelope: &mut Map<String, Value>) -> Result<Value, String> {
    if let Some(data) = envelope.remove("data").filter(|data| !data.is_null()) {
        return Ok(data);
    }
    let encoded = envelope.get("data_base64").and_then(Value::as_str);
    let encoded = encoded.ok_or("the CloudEvent has no data. Put the CDEvent in data or data_base64")?;
    let encoded: String = encoded.split_ascii_whitespace().collect();
    parse(
        "data_base64",
        &BASE64_STANDARD.decode(encoded).map_err(|error| format!("data_base64 is not base64: {error}"))?,
    )
}

fn disagreements(envelope: &Map<String, Value>, context: &Value) -> Vec<String> {
    let differs = |field: &str| {
        let (outer, inner) = (envelope.get(field)?.as_str()?, context[field].as_str()?);
        (outer != inner).then(|| format!("the envelope's {field} is {}; context.{field} counts", quoted(outer)))
    };
    ["id", "source", "type"].into_iter().filter_map(differs).collect()
}
