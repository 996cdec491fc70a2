//! Tells who holds a token, by asking the API server.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec, TokenReviewStatus};
use kube::{Api, api::PostParams};
use parking_lot::Mutex;
use serde::Deserialize;
use sha2::{Digest, Sha256};
use tokio::sync::{OnceCell, Semaphore};

use super::{Refusal, Sender};
use crate::model::text::quoted;

const ACCOUNT_PREFIX: &str = "system:serviceaccount:";
const CACHED_TOKENS: usize = 4096;
/// A revoked token works for this long.
const ACCEPTED_LIFETIME: Duration = Duration::from_secs(60);
const REFUSED_LIFETIME: Duration = Duration::from_secs(10);
const FAILED_LIFETIME: Duration = Duration::from_secs(1);
const REVIEWS_IN_FLIGHT: usize = 16;
const REVIEW_DEADLINE: Duration = Duration::from_secs(10);

/// Reviews tokens and remembers the answers.
#[derive(Clone)]
pub struct TokenReviewer {
    api: Api<TokenReview>,
    audience: Arc<str>,
    cache: Arc<Mutex<Cache>>,
    turns: Arc<Semaphore>,
}

struct Verdict {
    sender: Result<Sender, Refusal>,
    expires: Instant,
}

/// Empty while its review runs, so that all who show the token wait for the same answer.
type Slot = Arc<OnceCell<Verdict>>;

/// By the hash of the token, which is never kept.
#[derive(Default)]
struct Cache(HashMap<[u8; 32], Slot>);

/// What a token says of itself, which proves nothing.
#[derive(Deserialize)]
struct Claims {
    sub: String,
    exp: Option<u64>,
}

impl TokenReviewer {
    pub fn new(client: kube::Client, audience: impl Into<String>) -> Self {
        let turns = Arc::new(Semaphore::new(REVIEWS_IN_FLIGHT));
        Self { api: Api::all(client), audience: audience.into().into(), cache: Arc::default(), turns }
    }

    pub(super) async fn identify(&self, token: &str) -> Result<Sender, Refusal> {
        // A shared secret, even one in the form of a JWT, is never shown to the API server.
        let Some(claims) = claims(token).filter(|claims| claims.sub.starts_with(ACCOUNT_PREFIX)) else {
            return Ok(Sender::Bearer(token.to_owned()));
        };
        let slot = self.cache.lock().slot(Sha256::digest(token).into(), Instant::now());
        let verdict = slot.get_or_init(|| async {
            let sender = self.review(token).await;
            let lifetime = match &sender {
                Ok(_) => ACCEPTED_LIFETIME.min(claims.time_left()),
                Err(refusal) if refusal.is_temporary() => FAILED_LIFETIME,
                Err(_) => REFUSED_LIFETIME,
            };
            Verdict { sender, expires: Instant::now() + lifetime }
        });
        verdict.await.sender.clone()
    }

    async fn review(&self, token: &str) -> Result<Sender, Refusal> {
        let spec = TokenReviewSpec { token: token.to_owned().into(), audiences: Some(vec![self.audience.to_string()]) };
        let review = TokenReview { spec, ..Default::default() };
        let answer = tokio::time::timeout(REVIEW_DEADLINE, async {
            let _turn = self.turns.acquire().await;
            self.api.create(&PostParams::default(), &review).await
        });
        let cause = match answer.await {
            Ok(Ok(review)) => return self.account(review.status.unwrap_or_default()),
            Ok(Err(kube::Error::Api(status))) if status.code == 403 => {
                "the operator's account may not create tokenreviews".to_owned()
            }
            Ok(Err(kube::Error::Api(status))) => format!("the Kubernetes API server answered {}", status.code),
            // The library's text can quote the request.
            Ok(Err(_)) => "the Kubernetes API server cannot be reached".to_owned(),
            Err(_) => "the Kubernetes API server did not answer in time".to_owned(),
        };
        tracing::warn!(cause, "cannot review a token");
        Err(Refusal::Unavailable(format!("the token could not be checked: {cause}. Try again")))
    }

    fn account(&self, status: TokenReviewStatus) -> Result<Sender, Refusal> {
        // An authenticator that knows nothing of audiences says yes and names none.
        let is_for_us = status.audiences.iter().flatten().any(|audience| **audience == *self.audience);
        let user =
            status.user.and_then(|user| user.username).filter(|_| status.authenticated == Some(true) && is_for_us);
        let account = user.as_deref().and_then(|user| user.strip_prefix(ACCOUNT_PREFIX)?.split_once(':'));
        let (namespace, name) = account.ok_or_else(|| {
            Refusal::Unauthenticated(format!(
                "the service account token is expired, revoked or for another audience or cluster. \
                 Send a projected token with the audience {}",
                quoted(&self.audience)
            ))
        })?;
        Ok(Sender::ServiceAccount { namespace: namespace.to_owned(), name: name.to_owned() })
    }
}

impl Cache {
    fn slot(&mut self, key: [u8; 32], now: Instant) -> Slot {
        let is_fresh = |slot: &Slot| slot.get().is_none_or(|verdict| verdict.expires > now);
        if let Some(slot) = self.0.get(&key).filter(|slot| is_fresh(slot)) {
            return Arc::clone(slot);
        }
        if self.0.len() >= CACHED_TOKENS {
            // Good tokens go last, so a flood of bad ones costs their holders nothing.
            self.0.retain(|_, slot| is_fresh(slot) && slot.get().is_some_and(|verdict| verdict.sender.is_ok()));
            let mut excess = self.0.len().saturating_sub(CACHED_TOKENS * 3 / 4);
            self.0.retain(|_, _| excess.checked_sub(1).map(|fewer| excess = fewer).is_none());
        }
        let slot = Slot::default();
        self.0.insert(key, Arc::clone(&slot));
        slot
    }
}

impl Claims {
    fn time_left(&self) -> Duration {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        self.exp.map_or(Duration::MAX, |expiry| Duration::from_secs(expiry).saturating_sub(now))
    }
}

fn claims(token: &str) -> Option<Claims> {
    let [_header, payload, _signature] = token.split('.').collect::<Vec<_>>()[..] else { return None };
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(payload).ok()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(number: usize) -> [u8; 32] {
        Sha256::digest(number.to_be_bytes()).into()
    }

    #[test]
    fn a_verdict_is_forgotten_when_its_time_is_up() {
        let (mut cache, now) = (Cache::default(), Instant::now());
        let expires = now + ACCEPTED_LIFETIME;
        assert!(cache.slot(key(0), now).set(Verdict { sender: Ok(Sender::Anonymous), expires }).is_ok());
        assert!(cache.slot(key(0), now).initialized());
        assert!(!cache.slot(key(0), expires).initialized());
    }

    #[test]
    fn the_cache_is_bounded_and_bad_tokens_evict_no_good_one() {
        let (mut cache, now) = (Cache::default(), Instant::now());
        let fill = |cache: &mut Cache, numbers: std::ops::Range<usize>, sender: Result<Sender, Refusal>| {
            for number in numbers {
                let verdict = Verdict { sender: sender.clone(), expires: now + ACCEPTED_LIFETIME };
                assert!(cache.slot(key(number), now).set(verdict).is_ok());
                assert!(cache.0.len() <= CACHED_TOKENS);
            }
        };
        fill(&mut cache, 0..1, Ok(Sender::Anonymous));
        fill(&mut cache, 1..10_000, Err(Refusal::Unauthenticated(String::new())));
        assert!(cache.slot(key(0), now).initialized());
        fill(&mut cache, 10_000..20_000, Ok(Sender::Anonymous));
    }
}
