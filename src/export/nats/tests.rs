use clap::Parser;
use serde_json::json;
use testkit::{Nats, Pki, Scratch, eventually};

use super::*;

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    nats: NatsArgs,
}

fn args(flags: &[&str]) -> Result<NatsArgs, clap::Error> {
    Flags::try_parse_from([&["flowtrace"], flags].concat()).map(|flags| flags.nats)
}

async fn connected(flags: &[&str]) -> Client {
    let client = connect(&args(flags).unwrap()).await.unwrap().unwrap();
    let is_connected = || (client.connection_state() == State::Connected).then_some(()).ok_or("none".to_owned());
    eventually("a connection", || async { is_connected() }).await;
    client
}

fn event(namespace: &str) -> Value {
    let mut event = testkit::events::event("build.started", None, json!({}));
    event["context"]["id"] = "same".into();
    event["context"]["source"] = format!("/platform-cicd/{namespace}/build-1").into();
    event
}

#[tokio::test]
async fn the_stream_drops_a_resend_but_not_the_same_id_of_another_namespace() {
    let Some(nats) = Nats::start(&[]).await else { return };
    let client = connected(&["--nats-url", &nats.url()]).await;
    let shop = event("shop");
    assert_eq!(publish(&client, "ci", "shop", &shop).await, Err(SendError::retry("no NATS stream takes ci.shop.>")));

    let config = jetstream::stream::Config { name: "CI".into(), subjects: vec!["ci.>".into()], ..Default::default() };
    let mut stream = jetstream::new(client.clone()).create_stream(config).await.unwrap();
    for (namespace, event) in [("shop", &shop), ("shop", &shop), ("bank", &event("bank"))] {
        publish(&client, "ci", namespace, event).await.unwrap();
    }
    assert_eq!(stream.info().await.unwrap().state.messages, 2);
    let message = stream.get_raw_message(1).await.unwrap();
    assert_eq!(message.subject.as_str(), "ci.shop.dev.cdevents.build.started.0.3.0");
    assert_eq!(serde_json::from_slice::<Value>(&message.payload).unwrap(), shop);
    assert_eq!(message.headers.get("ce-datacontenttype").unwrap().as_str(), "application/json");
}

#[tokio::test]
async fn a_broker_that_is_down_holds_up_neither_the_start_nor_a_publisher() {
    let Some(mut nats) = Nats::start(&[]).await else { return };
    nats.kill();
    let client = connect(&args(&["--nats-url", &nats.url()]).unwrap()).await.unwrap().unwrap();
    let refusal = Err(SendError::retry("there is no connection to NATS"));
    assert_eq!(publish(&client, "ci", "shop", &event("shop")).await, refusal);
}

#[tokio::test]
async fn it_logs_in_with_a_password_and_a_client_certificate() {
    // Installs the TLS provider, as `main` does.
    testkit::http_client();
    let (scratch, pki) = (Scratch::default(), Pki::default());
    let identity = pki.issue();
    let file = |name, text: &str| scratch.write(name, text).display().to_string();
    let (ca, cert, key) = (file("ca", &pki.ca()), file("cert", &identity.cert), file("key", &identity.key));
    let flags =
        ["--user", "ci", "--pass", "s@cret", "--tlsverify", "--tlscacert", &ca, "--tlscert", &cert, "--tlskey", &key];
    let Some(nats) = Nats::start(&flags).await else { return };
    let url = nats.url().replace("//", "//ci:s%40cret@");
    connected(&["--nats-url", &url, "--nats-ca-file", &ca, "--nats-cert-file", &cert, "--nats-key-file", &key]).await;
}

#[tokio::test]
async fn mistakes_are_named_and_credentials_are_not_shown() {
    assert!(connect(&args(&[]).unwrap()).await.unwrap().is_none());
    assert!(args(&["--nats-stream", "a.b"]).is_err() && args(&["--nats-subject-prefix", "a.*"]).is_err());
    assert!(args(&["--nats-cert-file", "a"]).is_err());
    assert_eq!(args(&["--nats-subject-prefix", "ci.events.>"]).unwrap().subject_prefix, "ci.events");

    let wrong = args(&["--nats-url", "http://ci:secret@nats.example"]).unwrap();
    let shown = format!("{wrong:?} {:#}", connect(&wrong).await.unwrap_err());
    assert!(shown.contains("Write nats://HOST:PORT") && !shown.contains("secret"), "{shown}");
    let mut login = Login::default();
    assert_eq!(server("secret@nats.example:4222", &mut login).unwrap().as_url_str(), "nats://nats.example:4222");
    assert_eq!(login.token.as_deref(), Some("secret"));
}
