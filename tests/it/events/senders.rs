//! Who is heard, and TLS on the intake. `broker` has NATS subjects, and `joining` other Flows.

use serde_json::json;
use testkit::*;

use super::helpers::*;

#[tokio::test]
async fn each_flow_hears_the_senders_that_it_names_and_no_other() {
    let world = World::with_values("senders", json!({"rbac": {"readSecrets": true}})).await;
    let other = Namespace::new("stranger").await;
    let (deployer, bystander) = (other.token("deployer", &["flowtrace"]).await, other.sender_token().await);
    let post = |token: Option<&str>, event| {
        let request = world.operator.post(&format!("/events/{}", world.name())).json::<serde_json::Value>(&event);
        answer(token.into_iter().fold(request, |request, token| request.bearer_auth(token)))
    };
    let heard_by = async |token: Option<&str>| {
        let event = published();
        assert_eq!(post(token, event.clone()).await, "202 ");
        takers(&world, &event).await
    };

    let two_gates = GATE.replace("}]", "}, {name: deployed, trigger: {event: {type: dev.cdevents.service.deployed}}}]");
    apply(&world, "own", &two_gates).await;
    let opener = published();
    world.send(&opener).await;
    let next = events::event("service.deployed", Some(chain(&opener)), json!({}));
    for event in [published(), next.clone()] {
        assert_says(post(Some(&deployer), event).await, &["403 ", "/deployer", "spec.senders"]);
    }
    assert_says(post(None, published()).await, &["401 "]);
    assert_says(post(Some("guess"), published()).await, &["401 "]);
    assert_says(post(Some(&world.token("sender", &[]).await), published()).await, &["401 "]);

    let with_sender = async |name, rule: String| apply(&world, name, &format!("{GATE}\nsenders: [{rule}]")).await;
    with_sender("account", format!("{{serviceAccount: {{namespace: {}, name: deployer}}}}", other.name())).await;
    assert_says(post(Some(&bystander), published()).await, &["403 "]);
    with_sender("namespace", format!("{{serviceAccount: {{namespace: {}}}}}", other.name())).await;
    assert_eq!(heard_by(Some(&deployer)).await, ["account", "namespace"]);
    assert_eq!(heard_by(Some(&bystander)).await, ["namespace"]);

    // To be heard by one Flow is not to be heard by its neighbour.
    assert_eq!(post(Some(&deployer), next.clone()).await, "202 ");
    assert!(takers(&world, &next).await.is_empty());
    assert_says(ignored(&world, "own", &next).await, &["Sender: "]);

    world.secret("hook", &[("token", "s3cret-one\n")]).await;
    let data = json!({"token": "s3cret-two"});
    world
        .apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "private"}, "stringData": data}))
        .await;
    with_sender("bearer", "{bearerSecret: {name: hook}}, {bearerSecret: {name: private}}".into()).await;
    assert_eq!(heard_by(Some("s3cret-one")).await, ["bearer"]);
    assert_says(post(Some("s3cret-two"), published()).await, &["401 "]);
    world.wait("Flow", "bearer", |flow| flow["status"].to_string().contains("flowtrace.dev/usable=true")).await;

    with_sender("anyone", "{anonymous: true}".into()).await;
    assert_eq!(heard_by(None).await, ["anyone"]);
    let stored = json!([world.list("Flow").await, world.list("FlowRun").await, world.operator.log()]);
    assert!(!stored.to_string().contains("s3cret") && !stored.to_string().contains(&deployer));
}

#[tokio::test]
async fn a_renewed_certificate_is_served_without_a_restart() {
    let (namespace, old, new) = (Namespace::new("tls").await, Pki::default(), Pki::default());
    let store = async |Identity { cert, key }| namespace.secret("tls", &[("tls.crt", &cert), ("tls.key", &key)]).await;
    store(old.issue()).await;
    let mut world = World::builder(&namespace).values(json!({"intake": {"tlsSecret": "tls"}})).start().await;
    apply(&world, "gate", GATE).await;
    world.operator.http = old.http_client();
    world.send(&published()).await;

    store(new.issue()).await;
    world.operator.mount_secrets().await;
    world.operator.logged("reloaded the TLS certificate").await;
    assert!(old.http_client().post(world.operator.intake_url()).send().await.is_err());
    world.operator.http = new.http_client();
    world.send(&published()).await;
    assert_eq!(world.list("FlowRun").await.len(), 2);
}
