//! `flowtrace event check` and `flowtrace event send`.

use std::process::Command;

use serde_json::{Value, json};
use testkit::*;

const CHAIN: &str = "550e8400-e29b-41d4-a716-446655440000";
const ROOT: &str = "00-2f8d7a4c3b1e9f6d2a8c5e7b3f1d9a4c-a7e3f2d8c1b5e9a2-01";
const CALLER: &str = "00-2f8d7a4c3b1e9f6d2a8c5e7b3f1d9a4c-5e0b7c29a4d8f163-01";
const STEP: [(&str, &str); 8] = [
    ("FLOWTRACE_CHAIN_ID", CHAIN),
    ("FLOWTRACE_TRACEPARENT", ROOT),
    ("TRACEPARENT", CALLER),
    ("FLOWTRACE_START_TIME", "2026-03-04T09:00:00.100Z"),
    ("FLOWTRACE_FLOW", "myapp"),
    ("FLOWTRACE_STAGE", "test"),
    ("FLOWTRACE_ENVIRONMENT", "dev"),
    ("FLOWTRACE_TASKRUN_UID", "f3c111d0-923c-41a1-8c08-209ddf510099"),
];
const SMOKE: &str = "send --type dev.cdevents.testcaserun.finished --subject-id smoke --content outcome=Passed";

async fn event(line: &str, environment: &[(&str, &str)]) -> Output {
    let mut command = Command::new(flowtrace_binary());
    command.arg("event").args(line.split(' ')).env_clear().envs(environment.iter().copied());
    run(command).await
}

async fn printed(line: &str, environment: &[(&str, &str)]) -> Value {
    serde_json::from_str(&event(line, environment).await.ok()).unwrap()
}

#[tokio::test]
async fn check_prints_the_event_as_understood_however_it_was_saved() {
    let file = "tests/data/events/chain-3-service-deployed.json";
    let output = event(&format!("check {file}"), &[]).await;
    assert!(output.stderr.contains(&format!("{file}: subject.content.artifactId: ")), "{}", output.stderr);
    let understood: Value = serde_json::from_str(&output.ok()).unwrap();
    assert_eq!(understood["subject"]["content"]["environment"], json!({"id": "dev"}));

    let scratch = Scratch::default();
    let windows = format!("\u{feff}{}", read(file).replace('\n', "\r\n"));
    for bytes in [windows.encode_utf16().flat_map(u16::to_le_bytes).collect(), windows.into_bytes()] {
        assert_eq!(printed(&format!("check {}", scratch.write("saved", bytes).display()), &[]).await, understood);
    }
}

#[tokio::test]
async fn check_fails_on_a_bad_event_and_still_prints_the_others() {
    let good = events::event("build.started", None, json!({"note": "\u{9b}2J"}));
    let scratch = Scratch::default();
    for text in [format!("[{{}}, {good}]"), format!("{{}}\n{good}\n")] {
        let output = event(&format!("check {}", scratch.write("two", text).display()), &[]).await;
        assert!(!output.stdout.contains('\u{9b}'));
        assert_eq!(serde_json::from_str::<Value>(&output.stdout).unwrap(), good);
        assert!(output.failed().contains("event 1: context is missing"));
    }
    assert!(event("check -", &[]).await.failed().contains("standard input: the body is empty"));
}

#[tokio::test]
async fn send_carries_the_steps_context_through_retries() {
    let (sink, scratch) = (Sink::start(), Scratch::default());
    sink.script([Reply::status(503), Reply::retry_after(429, 0)]);
    let url = format!("{}/events/shop", sink.url());
    let line = format!(
        "{SMOKE} --content testCase.id=7 --custom-data team=a=b --token-file {}",
        scratch.write("token", "secret\n").display()
    );
    event(&line, &[&STEP[..], &[("FLOWTRACE_EVENTS_URL", &url)]].concat()).await.ok();

    let requests = sink.requests();
    assert_eq!((requests.len(), &requests[0].body), (3, &requests[2].body));
    let headers = ["authorization", "ce-traceparent", "traceparent"].map(|name| requests[2].header(name));
    assert_eq!((requests[2].path.as_str(), headers), ("/events/shop", ["Bearer secret", ROOT, CALLER]));
    let sent = requests[2].json();
    events::assert_valid(&sent);
    assert_eq!([&sent["context"]["chainId"], &sent["context"]["source"]], [CHAIN, "/flowtrace/myapp/test"]);
    assert_eq!(
        sent["subject"]["content"],
        json!({"outcome": "success", "environment": {"id": "dev"}, "testCase": {"id": "7"}})
    );
    assert_eq!(
        sent["customData"],
        json!({"team": "a=b", "platform": {"traceparent": ROOT, "flow_start_time": STEP[3].1}})
    );
}

#[tokio::test]
async fn a_retried_step_repeats_its_id_and_a_shell_does_not() {
    let id = async |more: &str, environment: &[(&str, &str)]| {
        printed(&format!("{SMOKE} --dry-run --content environment={more}"), environment).await["context"]["id"].clone()
    };
    assert_eq!(id("dev", &STEP).await, id("dev", &STEP).await);
    assert_ne!(id("dev", &STEP).await, id("prod", &STEP).await);
    assert_ne!(id("dev", &[]).await, id("dev", &[]).await);
}

#[tokio::test]
async fn a_file_joins_the_steps_chain_unless_it_has_its_own() {
    let sent = async |name: &str| printed(&format!("send --dry-run -f tests/data/events/{name}.json"), &STEP).await;
    let joined = sent("placeholder-id-no-chain").await;
    assert_eq!([&joined["context"]["chainId"], &joined["customData"]["platform"]["traceparent"]], [CHAIN, ROOT]);
    let own = sent("relative-uri").await;
    assert!(own["context"]["chainId"] != CHAIN && own["customData"].is_null(), "{own}");
}

#[tokio::test]
async fn send_says_why_it_failed() {
    let sink = Sink::start();
    let fails = async |line: &str, words: &str| {
        let output = event(line, &STEP).await.failed();
        assert!(output.contains(words), "{output}");
    };
    fails(SMOKE, "FLOWTRACE_EVENTS_URL").await;
    fails("send --type dev.cdevents.service.deployed --subject-id a", "--content artifactId: ").await;
    fails("send --type service.deployed --subject-id a", "Did you mean dev.cdevents.service.deployed?").await;
    fails(&format!("{SMOKE} --content oops"), "neither KEY=VALUE nor").await;
    fails(&format!("{SMOKE} -f a.json"), "cannot be used with").await;

    let line = format!("{SMOKE} --timeout 1s --url {}", sink.url());
    sink.always(Reply::Http { status: 403, headers: Vec::new(), body: "no Flow\u{1b}hears you\n".into() });
    fails(&line, "403 Forbidden: no Flow hears you").await;
    assert_eq!(sink.requests().len(), 1);
    sink.always(Reply::status(503));
    fails(&line, "not sent within --timeout 1s").await;
}
