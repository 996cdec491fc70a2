use std::{io::Write, net::SocketAddr};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use flate2::{Compression, write};
use futures::future::join_all;
use reqwest::RequestBuilder;
use serde_json::{Value, json};
use testkit::{Namespace, Reply, events};
use tokio::net::TcpListener;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::*;
use crate::{
    intake::{server::serve, testing::*},
    model::limits::EVENT_BYTES,
};

struct Fixture {
    inbox: Arc<Recorder>,
    address: SocketAddr,
    client: reqwest::Client,
    /// Stands in for the API server, unless the test brings a real one.
    reviews: testkit::Server,
    _stop: DropGuard,
}

impl Fixture {
    async fn start() -> Self {
        Self::with(LIMITS, None).await
    }

    async fn with(limits: Limits, cluster: Option<kube::Client>) -> Self {
        let (client, reviews) = (testkit::http_client(), testkit::Server::start());
        let cluster = cluster.unwrap_or_else(|| kube::Config::new(reviews.url().parse().unwrap()).try_into().unwrap());
        let (inbox, stop) = (Recorder::new(), CancellationToken::new());
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let router = router_within(limits, Arc::clone(&inbox), TokenReviewer::new(cluster, "flowtrace"));
        tokio::spawn(serve(listener, router, None, stop.clone()));
        Self { inbox, address, client, reviews, _stop: stop.drop_guard() }
    }

    fn post(&self, path: &str) -> RequestBuilder {
        self.client.post(format!("http://{}{path}", self.address))
    }

    fn shop(&self) -> RequestBuilder {
        self.post("/events/shop")
    }

    fn last(&self) -> (Option<String>, Sender, Delivery) {
        self.inbox.stored.lock().last().unwrap().clone()
    }
}

async fn answer(request: RequestBuilder) -> (u16, String) {
    let response = request.send().await.unwrap();
    let status = response.status().as_u16();
    assert_eq!(response.headers().contains_key("retry-after"), matches!(status, 429 | 503));
    assert_eq!(response.headers().contains_key("www-authenticate"), status == 401);
    (status, response.text().await.unwrap())
}

async fn accepted(request: RequestBuilder) {
    assert_eq!(answer(request).await, (202, String::new()));
}

async fn refused(request: RequestBuilder, status: u16, words: &str) {
    let answer = answer(request).await;
    assert!(answer.0 == status && answer.1.contains(words), "wanted {status} {words}: {answer:?}");
}

fn jwt(subject: &str) -> String {
    format!("e30.{}.c2ln", BASE64_URL_SAFE_NO_PAD.encode(json!({"sub": subject}).to_string()))
}

fn review(audiences: Value) -> Reply {
    let status =
        json!({"authenticated": true, "audiences": audiences, "user": {"username": "system:serviceaccount:shop:ci"}});
    let body = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "metadata": {}, "spec": {}, "status": status});
    Reply::Http { status: 201, headers: Vec::new(), body: body.to_string() }
}

#[tokio::test]
async fn every_mode_and_sample_is_accepted_under_any_label() {
    let intake = Fixture::start().await;
    accepted(events::binary(intake.shop(), &event("binary"))).await;
    accepted(events::structured(intake.post("/events/shop/?a=b"), &event("structured"))).await;
    accepted(intake.shop().body(event("bare").to_string())).await;
    accepted(intake.shop().body("[]")).await;
    assert_eq!(Vec::from_iter(intake.inbox.ids()), ["bare", "binary", "structured"]);
    for file in testkit::root().join("tests/data/events").read_dir().unwrap() {
        let body = testkit::read(file.unwrap().path());
        for label in ["application/json", "Application/CloudEvents+JSON; charset=utf-8"] {
            accepted(intake.shop().header("content-type", label).body(body.clone())).await;
        }
    }
    assert_eq!(*intake.inbox.counted.lock(), ["accepted"; 27]);
}

#[tokio::test]
async fn the_extension_and_the_hop_are_kept_apart() {
    let intake = Fixture::start().await;
    let quoted = format!("\"{}\"", TRACEPARENT.replace('-', "%2d"));
    accepted(intake.shop().header("ce-traceparent", quoted).header("traceparent", HOP).json(&event("1"))).await;
    let (namespace, sender, delivery) = intake.last();
    assert_eq!((namespace.as_deref(), sender), (Some("shop"), Sender::Anonymous));
    assert_eq!(delivery.envelope_traceparent, TraceParent::parse(TRACEPARENT));
    assert_eq!(delivery.hop_traceparent, TraceParent::parse(HOP));

    accepted(intake.shop().header("ce-traceparent", "nonsense").json(&event("2"))).await;
    assert_eq!(intake.last().2.envelope_traceparent, None);
}

#[tokio::test]
async fn a_batch_loses_no_good_event_and_is_retried_if_that_can_help() {
    let intake = Fixture::start().await;
    let post = |batch: Value| intake.shop().header("content-type", "application/cloudevents-batch+json").json(&batch);
    let summary = "2 of 3 events were accepted\nevent 2: context is missing";
    refused(post(json!([event("1"), {}, {"specversion": "1.0", "data": event("2")}])), 400, summary).await;
    refused(post(json!([{}, event("busy"), event("3")])), 429, "event 2: full").await;
    refused(post(json!([event("down"), event("later")])), 503, "0 of 2").await;
    assert_eq!(Vec::from_iter(intake.inbox.ids()), ["1", "2", "3"]);
    let counted = ["accepted", "invalid", "accepted", "invalid", "busy", "accepted", "unavailable", "unavailable"];
    assert_eq!(*intake.inbox.counted.lock(), counted);
}

#[tokio::test]
async fn a_refusal_has_its_status_and_cause() {
    let intake = Fixture::start().await;
    refused(intake.shop().body("{"), 400, "not JSON").await;
    refused(intake.post("/events/Shop%0a").json(&event("1")), 400, "not the name of a namespace").await;
    refused(intake.post("/events").json(&event("1")), 401, "/events/<namespace>").await;
    refused(intake.shop().basic_auth("user", Some("secret")).json(&event("1")), 401, "Bearer <token>").await;
    refused(intake.shop().header("content-encoding", "br").body("a"), 415, "gzip").await;
    refused(intake.post("/").json(&event("1")), 404, "POST /events").await;
    refused(intake.client.get(format!("http://{}/events", intake.address)), 405, "POST /events").await;
    // No body is sent, so the answer cannot have waited for one.
    let head = b"POST /events/closed HTTP/1.1\r\nhost: a\r\ncontent-length: 9\r\n\r\n";
    assert!(exchange(intake.address, head, "not here").await.starts_with("HTTP/1.1 403"));
    assert!(intake.inbox.offered.lock().is_empty());
}

#[tokio::test]
async fn the_webhook_handshake_is_answered() {
    let intake = Fixture::start().await;
    let request = intake.client.request(http::Method::OPTIONS, format!("http://{}/events/shop", intake.address));
    let response = request.header("WebHook-Request-Origin", "broker.example").send().await.unwrap();
    let headers = ["webhook-allowed-origin", "webhook-allowed-rate", "allow"].map(|name| &response.headers()[name]);
    assert_eq!(response.status(), 200);
    assert_eq!(headers, ["broker.example", "*", "POST, OPTIONS"]);
}

#[tokio::test]
async fn the_size_limit_holds_however_the_body_comes() {
    let intake = Fixture::start().await;
    let padded = |size: usize| {
        let mut body = event("1").to_string().into_bytes();
        body.resize(size, b' ');
        body
    };
    let packed = |body: &[u8]| {
        let mut gzip = write::GzEncoder::new(Vec::new(), Compression::fast());
        let mut zlib = write::ZlibEncoder::new(Vec::new(), Compression::fast());
        let mut raw = write::DeflateEncoder::new(Vec::new(), Compression::fast());
        [&mut gzip as &mut dyn Write, &mut zlib, &mut raw].into_iter().for_each(|into| into.write_all(body).unwrap());
        [
            ("GZIP", gzip.finish()),
            ("deflate", zlib.finish()),
            ("deflate", raw.finish()),
            ("identity", Ok(body.to_vec())),
        ]
        .map(|(name, body)| intake.shop().header("content-encoding", name).body(body.unwrap()))
    };
    join_all(packed(&padded(EVENT_BYTES)).map(accepted)).await;
    join_all(packed(&padded(EVENT_BYTES + 1)).map(|request| refused(request, 413, "256 KiB"))).await;
    refused(intake.shop().header("content-encoding", "gzip").body("{}"), 400, "Content-Encoding").await;

    // Like many clients, `exchange` reads nothing until it has written everything.
    for (size, status) in [(EVENT_BYTES, "HTTP/1.1 202"), (8 << 20, "HTTP/1.1 413")] {
        let head = format!("POST /events/shop HTTP/1.1\r\nhost: a\r\ntransfer-encoding: chunked\r\n\r\n{size:x}\r\n");
        let request = [head.as_bytes(), &padded(size), b"\r\n0\r\n\r\n"].concat();
        assert!(exchange(intake.address, &request, "\r\n\r\n").await.starts_with(status));
    }
}

#[tokio::test]
async fn a_body_that_stalls_is_given_up() {
    let intake = Fixture::with(Limits { body: Duration::from_millis(100), ..LIMITS }, None).await;
    let request = b"POST /events/shop HTTP/1.1\r\nhost: a\r\ncontent-length: 9\r\n\r\n{";
    let answer = exchange(intake.address, request, "closed").await;
    assert!(answer.starts_with("HTTP/1.1 408") && answer.contains("limit of 100ms"), "{answer}");
}

#[tokio::test]
async fn one_namespace_cannot_take_every_turn() {
    let limits = Limits { requests: 2, requests_of_a_namespace: 1, wait: Duration::from_millis(50), ..LIMITS };
    let intake = Fixture::with(limits, None).await;
    let hold = |path: &str| tokio::spawn(accepted(intake.post(path).json(&event("held"))));
    let first = hold("/events/shop");
    intake.inbox.wait_for("the first to be held", |inbox| inbox.offered.lock().len() == 1).await;
    refused(intake.shop().json(&event("1")), 429, "namespace shop is at its limit of 1").await;
    accepted(intake.post("/events/bank").json(&event("2"))).await;
    let second = hold("/events/bank");
    intake.inbox.wait_for("the second to be held", |inbox| inbox.offered.lock().len() == 3).await;
    refused(intake.post("/events/post").json(&event("3")), 503, "limit of 2").await;
    assert!(!first.is_finished());

    intake.inbox.recover();
    tokio::try_join!(first, second).unwrap();
    accepted(intake.shop().json(&event("4"))).await;
}

#[tokio::test]
async fn a_real_api_server_vouches_only_for_tokens_of_our_audience() {
    let namespace = Namespace::new("tokens").await;
    let intake = Fixture::with(LIMITS, Some(namespace.client())).await;
    let post = |token: &str| intake.post("/events").bearer_auth(token).json(&event("1"));
    accepted(post(&namespace.sender_token().await)).await;
    let account = Sender::ServiceAccount { namespace: namespace.name().into(), name: "sender".into() };
    assert_eq!((intake.last().0.as_deref(), intake.last().1), (Some(namespace.name()), account));

    refused(post(&namespace.token("sender", &[]).await), 401, "audience \"flowtrace\"").await;
    refused(post(&jwt("system:serviceaccount:shop:ci")), 401, "audience \"flowtrace\"").await;
}

#[tokio::test]
async fn one_review_serves_all_requests_with_a_token_and_a_secret_gets_none() {
    let intake = Fixture::start().await;
    let post = |token: &str| intake.shop().bearer_auth(token).json(&event("1"));
    for secret in ["plain-secret".to_owned(), jwt("deployer")] {
        accepted(post(&secret)).await;
        assert_eq!(format!("{:?}", intake.last().1), "Bearer");
        assert_eq!(intake.last().1, Sender::Bearer(secret));
    }
    intake.reviews.always(review(json!(["flowtrace"])));
    join_all((0..20).map(|_| accepted(post(&jwt("system:serviceaccount:shop:ci"))))).await;
    assert_eq!(intake.reviews.requests().len(), 1);
}

#[tokio::test]
async fn a_review_that_fails_asks_for_a_retry_and_one_that_ignores_the_audience_refuses() {
    let intake = Fixture::start().await;
    let post =
        |name: &str| intake.shop().bearer_auth(jwt(&format!("system:serviceaccount:shop:{name}"))).json(&event("1"));
    intake.reviews.always(review(Value::Null));
    refused(post("first"), 401, "audience").await;
    intake.reviews.go_down().await;
    refused(post("second"), 503, "could not be checked").await;
}
