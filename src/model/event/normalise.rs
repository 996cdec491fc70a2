//! Brings the spellings of real producers into one.

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use serde_json::{Map, Value, json};

use super::{departures, is_placeholder, outcome_word, read_outcome};
use crate::model::{catalog::STANDARD_PREFIX, limits, text::quoted, time::Time};

type Object = Map<String, Value>;

pub fn too_deep() -> String {
    format!("the event is nested deeper than the limit of {} levels. Flatten its data", limits::EVENT_NESTING)
}

pub fn normalise(value: Value) -> Result<(Value, Vec<String>), String> {
    check_nesting(&value)?;
    let Value::Object(mut event) = value else {
        return Err("this is not a CDEvent. Send a JSON object with context and subject".to_owned());
    };
    if ["pipelineRun", "taskRun", "customRun"].iter().any(|key| event.contains_key(*key))
        && !event.contains_key("context")
    {
        return Err("this is one of Tekton's own CloudEvents, not a CDEvent. flowtrace watches PipelineRuns itself: \
                    use trigger.pipelineRun"
            .to_owned());
    }
    let mut reader = Reader::default();
    reader.drop_nulls("", &mut event);
    let mut context = take_object(&mut event, "context")?;
    let mut subject = take_object(&mut event, "subject")?;
    reader.context(&mut context)?;
    reader.subject(&mut subject, &context)?;
    reader.custom_data(&mut event);
    event.insert("context".into(), context.into());
    event.insert("subject".into(), subject.into());
    let event = event.into();
    // Data that came as a string has been parsed since the first check.
    check_nesting(&event)?;
    reader.departures.extend(departures::of_whole(&event));
    Ok((event, reader.departures))
}

fn check_nesting(event: &Value) -> Result<(), String> {
    fn fits(value: &Value, levels: usize) -> bool {
        match value {
            Value::Array(items) => levels > 0 && items.iter().all(|item| fits(item, levels - 1)),
            Value::Object(fields) => levels > 0 && fields.values().all(|field| fits(field, levels - 1)),
            _ => true,
        }
    }
    if fits(event, limits::EVENT_NESTING) { Ok(()) } else { Err(too_deep()) }
}

fn take_object(event: &mut Object, key: &str) -> Result<Object, String> {
    match event.remove(key) {
        Some(Value::Object(object)) => Ok(object),
        Some(_) => Err(format!("{key} is not an object. A CDEvent has the objects context and subject")),
        None => Err(format!("{key} is missing. A CDEvent has the objects context and subject")),
    }
}

#[derive(Default)]
struct Reader {
    departures: Vec<String>,
}

impl Reader {
    fn note(&mut self, departure: impl Into<String>) {
        // Producers repeat a mistake in every link.
        let departure = departure.into();
        if self.departures.len() < 64 && !self.departures.contains(&departure) {
            self.departures.push(departure);
        }
    }

    fn drop_nulls(&mut self, path: &str, object: &mut Object) {
        object.retain(|key, value| {
            if value.is_null() {
                self.note(format!("{path}{}: null is taken as absent", departures::key(key)));
            }
            !value.is_null()
        });
    }

    fn respell(&mut self, path: &str, object: &mut Object, written: &str, meant: &str) {
        if rename(object, written, meant) {
            self.note(format!("{path}{written}: taken as {meant}"));
        }
    }

    /// The string at `key`, which a number is turned into.
    fn text(&mut self, path: &str, object: &mut Object, key: &str) -> Result<Option<String>, String> {
        let Some(value) = object.get_mut(key) else { return Ok(None) };
        if value.is_number() {
            self.note(format!("{path}{key}: a number is taken as a string"));
            *value = value.to_string().into();
        }
        value.as_str().map(|text| Some(text.to_owned())).ok_or_else(|| format!("{path}{key} must be a string"))
    }

    fn name(&mut self, context: &mut Object, key: &str) -> Result<Option<String>, String> {
        let name = self.text("context.", context, key)?;
        if name.as_ref().is_some_and(|name| name.len() > limits::EVENT_NAME_BYTES) {
            return Err(format!("context.{key} is longer than the limit of {} bytes", limits::EVENT_NAME_BYTES));
        }
        Ok(name)
    }

    fn context(&mut self, context: &mut Object) -> Result<(), String> {
        self.drop_nulls("context.", context);
        for (written, meant) in [
            ("chain_id", "chainId"),
            ("chainID", "chainId"),
            ("schema_uri", "schemaUri"),
            ("specVersion", "specversion"),
        ] {
            self.respell("context.", context, written, meant);
        }
        self.event_type(context)?;
        self.name(context, "source")?.ok_or("context.source is missing. Name the system that sends the event")?;
        let id = self.name(context, "id")?.unwrap_or_default();
        if is_placeholder(&id) {
            self.note(format!("context.id: {} identifies nothing, so the event's content does", quoted(&id)));
        }
        context.insert("id".into(), id.into());
        self.spec_version(context)?;
        self.timestamp(context)?;
        self.chain_id(context)?;
        self.links(context);
        Ok(())
    }

    fn event_type(&mut self, context: &mut Object) -> Result<(), String> {
        let written = self.name(context, "type")?.filter(|name| !name.trim().is_empty());
        let written = written.ok_or("context.type is missing. Write one like dev.cdevents.service.deployed.0.3.0")?;
        let lower = written.trim().to_ascii_lowercase();
        let meant = if lower.starts_with(STANDARD_PREFIX) { &lower } else { written.trim() };
        if meant.contains(char::is_control) {
            return Err(format!("context.type {} holds a control character. Remove it", quoted(&written)));
        }
        if meant != written {
            self.note(format!("context.type: {} is taken as {}", quoted(&written), quoted(meant)));
            context.insert("type".into(), meant.into());
        }
        Ok(())
    }

    fn spec_version(&mut self, context: &mut Object) -> Result<(), String> {
        let written = if rename(context, "version", "specversion") { "version" } else { "specversion" };
        let declared = self.text("context.", context, "specversion")?;
        self.departures.extend(departures::of_spec_version(written, declared.as_deref()));
        Ok(())
    }

    fn timestamp(&mut self, context: &mut Object) -> Result<(), String> {
        let written = self.text("context.", context, "timestamp")?.unwrap_or_default();
        // The second is what Go writes for a time that was never set.
        if written.trim().is_empty() || written.starts_with("0001-01-01") {
            context.remove("timestamp");
            self.note("context.timestamp: missing, so the event's age is unknown");
            return Ok(());
        }
        let time = Time::parse_lenient(&written).or_else(|| unix_time(&written)).ok_or_else(|| {
            format!("context.timestamp {} is not a time. Write one like 2026-03-04T09:14:03Z", quoted(&written))
        })?;
        if !departures::is_rfc_3339(&written) {
            self.note(format!("context.timestamp: {} is not RFC 3339, and is taken as {time}", quoted(&written)));
        }
        context.insert("timestamp".into(), time.to_string().into());
        Ok(())
    }

    fn chain_id(&mut self, context: &mut Object) -> Result<(), String> {
        let Some(chain) = self.text("context.", context, "chainId")? else { return Ok(()) };
        if is_placeholder(&chain) {
            // Else all of one producer's events would be a single delivery.
            context.remove("chainId");
            self.note(format!("context.chainId: {} is taken as no chain", quoted(&chain)));
        } else if chain.chars().count() > limits::CHAIN_ID_CHARS {
            let limit = limits::CHAIN_ID_CHARS;
            return Err(format!("context.chainId is longer than the limit of {limit} characters. Use a UUID"));
        } else if chain.contains(char::is_control) {
            return Err(format!("context.chainId {} holds a control character. Use a UUID", quoted(&chain)));
        } else if chain.contains("$(") {
            // It becomes a param and an environment variable, where Tekton and the kubelet expand this.
            return Err(format!("context.chainId {} holds a variable, $(…). Use a UUID", quoted(&chain)));
        }
        Ok(())
    }

    fn links(&mut self, context: &mut Object) {
        const PATH: &str = "context.links[].";
        let Some(links) = context.get_mut("links") else { return };
        if !links.is_array() {
            self.note("context.links: not a list, so it is taken as one link");
            *links = json!([links.take()]);
        }
        for link in links.as_array_mut().into_iter().flatten().filter_map(Value::as_object_mut) {
            self.drop_nulls(PATH, link);
            self.respell(PATH, link, "link_type", "linkType");
            self.respell(PATH, link, "link_kind", "linkKind");
            if let Some(Value::String(link_type)) = link.get_mut("linkType") {
                link_type.make_ascii_uppercase();
            }
            for end in ["from", "target"] {
                if let Some(Value::Object(other)) = link.get_mut(end) {
                    self.respell(&format!("{PATH}{end}."), other, "context_id", "contextId");
                }
            }
        }
    }

    fn subject(&mut self, subject: &mut Object, context: &Object) -> Result<(), String> {
        self.drop_nulls("subject.", subject);
        self.text("subject.", subject, "id")?.ok_or("subject.id is missing. Name what the event is about")?;
        let content = subject.entry("content").or_insert_with(|| {
            self.note("subject.content: missing, and taken as {}");
            json!({})
        });
        let content = content.as_object_mut().ok_or("subject.content must be an object")?;
        let text = |key| context.get(key).and_then(Value::as_str).unwrap_or_default();
        // The content of a custom type means what its author says.
        if text("type").starts_with(STANDARD_PREFIX) {
            self.drop_nulls("subject.content.", content);
            self.departures.extend(departures::of_content(text("type"), text("specversion"), content));
            standard_content(content);
        }
        Ok(())
    }

    fn custom_data(&mut self, event: &mut Object) {
        self.respell("", event, "custom_data", "customData");
        self.respell("", event, "custom_data_content_type", "customDataContentType");
        let media_type = event.get("customDataContentType").and_then(Value::as_str).unwrap_or_default();
        if !media_type.is_empty() && !media_type.to_ascii_lowercase().contains("json") {
            return;
        }
        let Some(Value::String(text)) = event.get("customData") else { return };
        let decoded = BASE64_STANDARD.decode(text);
        if let Ok(data) = serde_json::from_slice::<Object>(decoded.as_deref().unwrap_or(text.as_bytes())) {
            self.note("customData: a string that holds JSON is taken as that object");
            event.insert("customData".into(), data.into());
        }
    }
}

fn standard_content(content: &mut Object) {
    rename(content, "url", "uri");
    rename(content, "artifact_id", "artifactId");
    rename(content, "pipeline_name", "pipelineName");
    rename(content, "task_name", "taskName");
    if let Some(Value::Object(suite)) = content.get_mut("testSuite") {
        rename(suite, "url", "uri");
    }
    if let Some(environment) = content.get_mut("environment").filter(|value| value.is_string()) {
        *environment = json!({"id": environment.take()});
    }
    if let Some(Value::String(word)) = content.get_mut("outcome")
        && let Some(result) = read_outcome(word)
    {
        outcome_word(result).clone_into(word);
    }
}

/// Moves a field to its proper name, unless that is taken.
fn rename(object: &mut Object, written: &str, meant: &str) -> bool {
    let moved = if object.contains_key(meant) { None } else { object.remove(written) };
    moved.map(|value| object.insert(meant.to_owned(), value)).is_some()
}

/// Seconds since 1970, or a finer unit, which the number of digits tells.
fn unix_time(text: &str) -> Option<Time> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let digits = format!("{whole}{fraction}");
    if ![10, 13, 16, 19].contains(&whole.len()) || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    Timestamp::from_nanosecond(format!("{digits:0<19.19}").parse().ok()?).ok().map(Time)
}
