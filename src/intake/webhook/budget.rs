//! Bounds the bytes of all webhook bodies in memory. A signature covers a whole body, so anybody can
//! make us read one: a sender gets room only for bytes that it has sent, or after it has sent many.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use http::StatusCode;
use http_body_util::BodyExt;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{Instant, timeout, timeout_at},
};

use crate::{
    intake::{Refusal, http::reply::Rejection},
    model::limits::WEBHOOK_BYTES,
};

#[derive(Clone, Copy)]
pub struct Limits {
    /// A body up to this size never waits for a larger one.
    pub small_body: usize,
    pub small_bodies: usize,
    pub large_bodies: usize,
    /// How long a body waits for room. Both vendors give up after 10 s.
    pub wait: Duration,
    /// How long a sender may be silent.
    pub silence: Duration,
    /// How long a body may take to arrive.
    pub body: Duration,
}

pub const LIMITS: Limits = Limits {
    small_body: 128 << 10,
    small_bodies: 6 << 20,
    large_bodies: WEBHOOK_BYTES + (3 << 20),
    wait: Duration::from_secs(8),
    silence: Duration::from_secs(3),
    body: Duration::from_secs(10),
};

pub struct Budget {
    limits: Limits,
    small: Semaphore,
    large: Semaphore,
}

/// A body, and the room that it takes until it is dropped.
pub struct Held<'a> {
    pub bytes: Vec<u8>,
    room: Option<SemaphorePermit<'a>>,
}

impl Budget {
    pub fn new(limits: Limits) -> Self {
        Self { limits, small: Semaphore::new(limits.small_bodies), large: Semaphore::new(limits.large_bodies) }
    }

    pub async fn read(&self, body: &mut Body) -> Result<Held<'_>, Rejection> {
        let declared = body.size_hint().exact().map(|length| usize::try_from(length).unwrap_or(usize::MAX));
        let most = declared.unwrap_or(WEBHOOK_BYTES);
        let too_large = || Refusal::TooLarge(format!("the body is over the limit of {} MiB", WEBHOOK_BYTES >> 20));
        if most > WEBHOOK_BYTES {
            return Err(too_large().into());
        }
        let (mut held, mut is_large) = (Held { bytes: Vec::new(), room: None }, false);
        let deadline = Instant::now() + self.limits.body;
        let next = || deadline.min(Instant::now() + self.limits.silence);
        while let Some(frame) = timeout_at(next(), body.frame()).await.map_err(|_| self.stalled())? {
            let frame = frame.map_err(|_| Refusal::Invalid("the body broke off before its end".to_owned()))?;
            let Some(data) = frame.data_ref() else { continue };
            let length = held.bytes.len() + data.len();
            if length > most {
                return Err(too_large().into());
            }
            if length <= self.limits.small_body {
                let more = self.room(&self.small, data.len()).await?;
                match &mut held.room {
                    Some(room) => room.merge(more),
                    none => *none = Some(more),
                }
            } else if !is_large {
                // All at once: large bodies that each held a part could wait for each other.
                (held.room, is_large) = (Some(self.room(&self.large, most).await?), true);
                held.bytes.reserve_exact(most - held.bytes.len());
            }
            held.bytes.extend_from_slice(data);
        }
        Ok(held)
    }

    async fn room<'a>(&self, pool: &'a Semaphore, bytes: usize) -> Result<SemaphorePermit<'a>, Refusal> {
        let room = timeout(self.limits.wait, pool.acquire_many(u32::try_from(bytes).unwrap_or(u32::MAX))).await;
        room.ok().and_then(Result::ok).ok_or_else(|| {
            Refusal::Unavailable("the operator is at its limit of webhook bytes at once. Try again".to_owned())
        })
    }

    fn stalled(&self) -> Rejection {
        let Limits { body, silence, .. } = self.limits;
        let message = format!("the body did not arrive within the limit of {body:?}, or paused for {silence:?}");
        Rejection { status: StatusCode::REQUEST_TIMEOUT, outcome: "stalled", message }
    }
}
