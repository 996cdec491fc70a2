//! A CDEvent as a CloudEvent in binary mode: attributes in headers, and the event as the body.

use cloudevents::{
    EventBuilder, EventBuilderV10,
    event::SpecVersion,
    message::{self, BinaryDeserializer, BinarySerializer, MessageAttributeValue},
};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_json::Value;

use super::SendError;
use crate::model::trace::TraceParent;

const MEDIA_TYPE: &str = "application/json";
/// What the binding wants encoded in a header, besides all that is not ASCII. The SDK encodes nothing.
const ENCODED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'%');

#[derive(Debug, Default)]
pub struct BinaryMessage {
    /// By name, without `ce-`. The values are safe in any header.
    pub attributes: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl BinaryMessage {
    pub fn new(event: &Value) -> Result<Self, SendError> {
        let text = |pointer| event.pointer(pointer).and_then(Value::as_str).filter(|text| !text.is_empty());
        let mut builder = EventBuilderV10::new()
            .id(text("/context/id").unwrap_or("0"))
            .source(text("/context/source").unwrap_or("/"))
            .ty(text("/context/type").unwrap_or_default())
            .data(MEDIA_TYPE, event.to_string().into_bytes());
        if let Some(subject) = text("/subject/id") {
            builder = builder.subject(subject);
        }
        if let Some(time) = text("/context/timestamp") {
            builder = builder.time(time);
        }
        if let Some(traceparent) = text("/customData/platform/traceparent").and_then(TraceParent::parse) {
            builder = builder.extension("traceparent", traceparent.to_string());
        }
        let refused = |error: &dyn std::fmt::Display| SendError::Refused(format!("cannot make a CloudEvent: {error}"));
        builder
            .build()
            .map_err(|error| refused(&error))?
            .deserialize_binary(Self::default())
            .map_err(|error| refused(&error))
    }

    pub fn attribute(&self, wanted: &str) -> Option<&str> {
        self.attributes.iter().find(|(name, _)| name == wanted).map(|(_, value)| value.as_str())
    }

    /// Writes it into an HTTP request, where `Content-Type` stands for `datacontenttype`.
    pub fn into_request(self, request: reqwest::RequestBuilder) -> reqwest::RequestBuilder {
        let request = self.attributes.into_iter().fold(request, |request, (name, value)| match name.as_str() {
            "datacontenttype" => request.header(http::header::CONTENT_TYPE, value),
            _ => request.header(format!("ce-{name}"), value),
        });
        request.body(self.body)
    }
}

impl BinarySerializer<Self> for BinaryMessage {
    fn set_spec_version(self, version: SpecVersion) -> message::Result<Self> {
        self.set_attribute("specversion", MessageAttributeValue::String(version.to_string()))
    }

    fn set_attribute(mut self, name: &str, value: MessageAttributeValue) -> message::Result<Self> {
        let text = match value {
            // The SDK writes `+00:00` where the event itself has `Z`.
            MessageAttributeValue::DateTime(_) => {
                let text = value.to_string();
                text.parse::<jiff::Timestamp>().map_or(text, |time| time.to_string())
            }
            _ => value.to_string(),
        };
        self.attributes.push((name.to_owned(), utf8_percent_encode(&text, ENCODED).to_string()));
        Ok(self)
    }

    fn set_extension(self, name: &str, value: MessageAttributeValue) -> message::Result<Self> {
        self.set_attribute(name, value)
    }

    fn end_with_data(self, body: Vec<u8>) -> message::Result<Self> {
        Ok(Self { body, ..self })
    }

    fn end(self) -> message::Result<Self> {
        Ok(self)
    }
}
