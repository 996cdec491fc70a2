//! W3C trace context.

use std::fmt;

pub use opentelemetry::trace::{SpanId, TraceId};

/// A position in a trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TraceParent {
    pub trace_id: TraceId,
    pub span_id: SpanId,
    pub flags: u8,
}

impl TraceParent {
    /// A traceparent of our own making, which is always sampled.
    pub fn new(trace_id: TraceId, span_id: SpanId) -> Self {
        Self { trace_id, span_id, flags: 1 }
    }

    /// Reads a `traceparent` value. An invalid one is no context, and no error.
    pub fn parse(text: &str) -> Option<Self> {
        let mut fields = text.trim().split('-');
        let [version] = lower_hex(fields.next()?)?;
        let trace_id = TraceId::from_bytes(lower_hex(fields.next()?)?);
        let span_id = SpanId::from_bytes(lower_hex(fields.next()?)?);
        let [flags] = lower_hex(fields.next()?)?;
        // Only a later version may have more fields.
        let complete = version != 0xff && (version > 0 || fields.next().is_none());
        (complete && trace_id != TraceId::INVALID && span_id != SpanId::INVALID).then_some(Self {
            trace_id,
            span_id,
            flags,
        })
    }
}

fn lower_hex<const N: usize>(text: &str) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    hex::decode_to_slice(text, &mut bytes).ok()?;
    (!text.bytes().any(|byte| byte.is_ascii_uppercase())).then_some(bytes)
}

impl fmt::Display for TraceParent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "00-{}-{}-{:02x}", self.trace_id, self.span_id, self.flags)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VALID: &str = "00-2f8d7a4c3b1e9f6d2a8c5e7b3f1d9a4c-a7e3f2d8c1b5e9a2-03";

    #[test]
    fn a_later_version_is_written_back_as_00() {
        let later = format!("01{}-more", &VALID[2..]);
        assert_eq!(TraceParent::parse(&later).unwrap().to_string(), VALID);
    }

    #[test]
    fn invalid_values_are_no_context() {
        for text in [
            String::new(),
            VALID.to_uppercase(),
            format!("{VALID}-more"),
            format!("ff{}", &VALID[2..]),
            VALID.replace("a7e3f2d8c1b5e9a2", "0000000000000000"),
            VALID.replace("2f8d7a4c3b1e9f6d2a8c5e7b3f1d9a4c", &"0".repeat(32)),
            VALID.replace("a7e3", "a7e"),
        ] {
            assert_eq!(TraceParent::parse(&text), None, "{text}");
        }
    }
}
