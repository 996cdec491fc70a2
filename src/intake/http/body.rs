//! Reads a request's body within the limits of size and time, whatever its headers promise.

use std::{io::Read, time::Duration};

use axum::body::{Body, HttpBody};
use flate2::read::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};
use http::{HeaderMap, StatusCode, header};
use http_body_util::BodyExt;
use tokio::time::timeout;

use super::reply::Rejection;
use crate::{
    intake::Refusal,
    model::{event::too_large, limits::EVENT_BYTES, text::quoted},
};

const DISCARD_DEADLINE: Duration = Duration::from_secs(2);

pub async fn read(headers: &HeaderMap, body: &mut Body, deadline: Duration) -> Result<Vec<u8>, Rejection> {
    let stalled = |_| Rejection {
        status: StatusCode::REQUEST_TIMEOUT,
        outcome: "stalled",
        message: format!("the body did not arrive within the limit of {deadline:?}"),
    };
    let bytes = timeout(deadline, collect(body)).await.map_err(stalled)??;
    let encoding = headers.get(header::CONTENT_ENCODING).map(|value| String::from_utf8_lossy(value.as_bytes()));
    let encoding = encoding.unwrap_or_default().trim().to_ascii_lowercase();
    let decoder: Box<dyn Read> = match (encoding.as_str(), bytes.as_slice()) {
        // No JSON starts like gzip, so a missing label does no harm.
        ("gzip" | "x-gzip", bytes) | ("", bytes @ [0x1f, 0x8b, ..]) => Box::new(MultiGzDecoder::new(bytes)),
        ("deflate", bytes) if is_zlib(bytes) => Box::new(ZlibDecoder::new(bytes)),
        ("deflate", bytes) => Box::new(DeflateDecoder::new(bytes)),
        // Some clients put the character set here.
        ("" | "identity" | "utf-8", bytes) => return Ok(bytes.to_vec()),
        (other, _) => {
            let message = format!("Content-Encoding {} is not supported. Use gzip, deflate or none", quoted(other));
            return Err(Rejection { status: StatusCode::UNSUPPORTED_MEDIA_TYPE, ..Refusal::Invalid(message).into() });
        }
    };
    Ok(unpack(decoder)?)
}

async fn collect(body: &mut Body) -> Result<Vec<u8>, Refusal> {
    if body.size_hint().lower() > EVENT_BYTES as u64 {
        return Err(Refusal::TooLarge(too_large()));
    }
    let mut bytes = Vec::new();
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|_| Refusal::Invalid("the body broke off before its end".to_owned()))?;
        let Some(data) = frame.data_ref() else { continue };
        if bytes.len() + data.len() > EVENT_BYTES {
            return Err(Refusal::TooLarge(too_large()));
        }
        bytes.extend_from_slice(data);
    }
    Ok(bytes)
}

/// HTTP's `deflate` means zlib, but some clients leave its header out.
fn is_zlib(bytes: &[u8]) -> bool {
    bytes
        .first_chunk()
        .is_some_and(|&[method, flags]| method & 0x0f == 8 && u16::from_be_bytes([method, flags]) % 31 == 0)
}

fn unpack(decoder: impl Read) -> Result<Vec<u8>, Refusal> {
    let mut bytes = Vec::new();
    decoder
        .take(EVENT_BYTES as u64 + 1)
        .read_to_end(&mut bytes)
        .map_err(|error| Refusal::Invalid(format!("the body is not what its Content-Encoding says: {error}")))?;
    if bytes.len() > EVENT_BYTES {
        return Err(Refusal::TooLarge(format!("once unpacked, {}", too_large())));
    }
    Ok(bytes)
}

/// Lets a refused sender finish writing. Many read no answer before that, and would see only a broken connection.
pub fn discard(headers: &HeaderMap, mut body: Body) {
    // A sender that waits for leave to go on would take our reading for it.
    if !body.is_end_stream() && !headers.contains_key(header::EXPECT) {
        tokio::spawn(timeout(DISCARD_DEADLINE, async move { while let Some(Ok(_)) = body.frame().await {} }));
    }
}
