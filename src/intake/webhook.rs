//! `POST /webhooks/<vendor>/<namespace>`: what GitLab and CircleCI tell of their pipelines.

mod budget;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use axum::{
    Router,
    body::Body,
    extract::{Request, State},
    response::{IntoResponse, Response},
    routing::post,
};
use http::{HeaderMap, StatusCode, request::Parts};

use self::budget::{Budget, Limits};
use super::{
    Refusal,
    http::{body::discard, is_namespace, reply::Rejection},
    in_time,
};
use crate::model::{remote::Vendor, text::quoted};

/// Where webhooks go. It checks their signatures, since it alone has the secrets.
pub trait HookInbox: Send + Sync + 'static {
    /// Whether any Flow of `namespace` takes this vendor's webhooks. It is asked before a body is read.
    fn expects(&self, namespace: &str, vendor: Vendor) -> Result<(), Refusal>;

    /// Returns once what the webhook tells is stored.
    fn accept_hook(
        &self,
        namespace: &str,
        vendor: Vendor,
        headers: &HeaderMap,
        body: &[u8],
    ) -> impl Future<Output = Result<(), Refusal>> + Send;

    /// Counts a webhook: `gitlab` or `circleci`, and `accepted`, `stalled` or a [`Refusal::outcome`].
    fn count(&self, transport: &'static str, outcome: &'static str);
}

struct Intake<I> {
    inbox: Arc<I>,
    budget: Budget,
}

pub fn router<I: HookInbox>(inbox: Arc<I>) -> Router {
    router_within(budget::LIMITS, inbox)
}

fn router_within<I: HookInbox>(limits: Limits, inbox: Arc<I>) -> Router {
    let mut router = Router::new();
    for vendor in [Vendor::GitLab, Vendor::CircleCi] {
        let path = format!("/webhooks/{}", vendor.as_str());
        let hooks = post(move |State(intake), request| receive(intake, vendor, request))
            .fallback((StatusCode::METHOD_NOT_ALLOWED, format!("send webhooks with POST {path}/<namespace>\n")));
        for rest in ["", "/", "/{namespace}", "/{namespace}/"] {
            router = router.route(&format!("{path}{rest}"), hooks.clone());
        }
    }
    router.with_state(Arc::new(Intake { inbox, budget: Budget::new(limits) }))
}

async fn receive<I: HookInbox>(intake: Arc<Intake<I>>, vendor: Vendor, request: Request) -> Response {
    let (request, mut body) = request.into_parts();
    let answer = intake.take(vendor, &request, &mut body).await;
    intake.inbox.count(vendor.as_str(), answer.as_ref().map_or_else(|rejection| rejection.outcome, |()| "accepted"));
    discard(&request.headers, body);
    answer.map(|()| StatusCode::ACCEPTED).into_response()
}

impl<I: HookInbox> Intake<I> {
    async fn take(&self, vendor: Vendor, request: &Parts, body: &mut Body) -> Result<(), Rejection> {
        let namespace = request.uri.path().split('/').nth(3).unwrap_or_default();
        if namespace.is_empty() || !is_namespace(namespace) {
            let (name, vendor) = (quoted(namespace), vendor.as_str());
            let message = format!("{name} is not the name of a namespace. Send to /webhooks/{vendor}/<namespace>");
            return Err(Refusal::Invalid(message).into());
        }
        self.inbox.expects(namespace, vendor)?;
        let held = self.budget.read(body).await?;
        Ok(in_time(self.inbox.accept_hook(namespace, vendor, &request.headers, &held.bytes)).await?)
    }
}
