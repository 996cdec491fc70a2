//! The examples that join other systems, from their files. The tests play Knative and Tekton Triggers.

use serde_json::{Value, json};
use testkit::*;

use super::helpers::*;

#[tokio::test]
async fn an_outside_deployers_event_joins_by_artifact() {
    let world = World::start("outside-deployer").await;
    let token = Namespace::create(&world.cluster, "gitops").await.token("deployer", &["flowtrace"]).await;
    world.apply_flow(&read("examples/outside-deployer/flow.yaml")).await;
    let build = world.start_pipeline("build").await;
    let wanted = text(&build["metadata"]["uid"]);
    flow_run(&world, "myapp", wanted, "Waiting").await;
    world
        .tekton
        .on("build", Play::default().result("image", format!("registry.example.com/myorg/myapp@sha256:{:064}", 1)));
    let newer = world.start_pipeline("build").await;
    let newer = flow_run(&world, "myapp", text(&newer["metadata"]["uid"]), "Waiting").await;

    let file = "examples/outside-deployer/deployed.json";
    let deployed: Value = serde_json::from_str(&read(file)).unwrap();
    events::assert_valid(&deployed);
    let content = json!({"artifactId": "pkg:oci/other@sha256%3A00", "environment": {"id": "staging"}});
    let stray = events::event("service.deployed", None, content);
    accepted(intake(&world, &token).json(&stray)).await;
    assert_says(ignored(&world, "myapp", &stray).await, &["NoCorrelation: ", "pkg:oci/other"]);

    let (scratch, url) = (Scratch::default(), format!("{}/events/{}", world.operator.intake_url(), world.name()));
    let token_file = scratch.write("token", &token).display().to_string();
    for _ in 0..2 {
        world.flowtrace(&["event", "send", "-f", file, "--url", &url, "--token-file", &token_file]).await.ok();
    }
    let trace = trace_of(&world, &flow_run(&world, "myapp", wanted, "Succeeded").await).await;
    let staging = trace.span("stage:staging");
    assert_eq!(staging.attributes["cloudevents.event_id"], deployed["context"]["id"]);
    assert_eq!(trace.children(staging)[0].name, "wait:event");
    assert_eq!(takers(&world, &deployed).await, ["myapp"]);
    assert_eq!(world.get("FlowRun", name(&newer)).await["status"]["phase"], "Waiting");
}

#[tokio::test]
async fn a_knative_brokers_redelivery_and_echo_start_nothing() {
    let broker = Sink::start();
    let shop = Namespace::create(&Cluster::shared().await, "shop").await;
    let world = World::builder(&shop).values(json!({"allowUrls": [broker.url()]})).start().await;
    let flow = read("examples/knative/flow.yaml");
    world.apply_flow(&flow.replace("http://broker-ingress.knative-eventing.svc.cluster.local", &broker.url())).await;
    let subscriber = yaml(&read("examples/knative/trigger.yaml"))["spec"]["subscriber"].take();
    let token = world.token("trigger", &[text(&subscriber["audience"])]).await;
    let path = url::Url::parse(text(&subscriber["uri"])).unwrap().path().to_owned();
    let deliver = |event: &Value| accepted(events::binary(world.operator.post(&path).bearer_auth(&token), event));

    let cause = published();
    deliver(&cause).await;
    world.exported(&flow_run(&world, "myapp", chain(&cause), "Succeeded").await).await;
    assert_eq!(broker.event("service.deployed").await["subject"]["content"]["artifactId"], cause["subject"]["id"]);
    for event in broker.events().iter().chain([&cause]) {
        deliver(event).await;
    }
    // Whatever the echoes had added would be written with this near miss, or before it.
    let stray = events::event("build.started", None, json!({}));
    deliver(&stray).await;
    ignored(&world, "myapp", &stray).await;
    assert_eq!(items(&world.get("Flow", "myapp").await["status"]["ignoredEvents"]).len(), 1);
    assert_eq!((world.list("FlowRun").await.len(), world.tekton.seen().len()), (1, 1));
}

/// The run that the example's Trigger of that name makes from an event.
fn triggered_run(trigger: &str, event: &Value) -> Value {
    let objects = yaml_documents(&read("examples/triggers/listener.yaml"));
    let spec_of = |wanted| &objects.iter().find(|object| name(object) == wanted).unwrap()["spec"];
    let trigger = spec_of(trigger);
    let mut run = trigger["template"]["spec"]["resourcetemplates"][0].to_string();
    for binding in items(&spec_of(text(&trigger["bindings"][0]["ref"]))["params"]) {
        let pointer = text(&binding["value"]).trim_start_matches("$(body").trim_end_matches(')').replace('.', "/");
        run = run.replace(&format!("$(tt.params.{})", text(&binding["name"])), text(event.pointer(&pointer).unwrap()));
    }
    assert!(!run.contains("$("), "{run}");
    serde_json::from_str(&run).unwrap()
}

#[tokio::test]
async fn each_step_away_from_triggers_gives_the_same_trace() {
    let listener = Sink::start();
    listener.always(Reply::Http { status: 202, headers: Vec::new(), body: r#"{"eventListener":"cdevents"}"#.into() });
    let world = World::with_values("triggers", json!({"allowUrls": [listener.url()]})).await;
    let triggers = [("test", "artifact.published"), ("deploy", "testcaserun.finished")];
    let mut outlines = Vec::new();
    for (deleted, file) in ["triggers/flow-1", "triggers/flow-2", "myapp/flow"].into_iter().enumerate() {
        let flow = read(format!("examples/{file}.yaml"));
        world.apply_flow(&flow.replace("http://el-cdevents.shop.svc:8080", &listener.url())).await;
        let build = world.start_pipeline("build").await;
        let uid = text(&build["metadata"]["uid"]);
        for (trigger, kind) in &triggers[deleted..] {
            let event = eventually(kind, || async {
                listener.events_of(kind).into_iter().find(|event| chain(event) == uid).ok_or_else(String::new)
            });
            world.create(&triggered_run(trigger, &event.await)).await;
        }
        let trace = trace_of(&world, &flow_run(&world, "myapp", uid, "Succeeded").await).await;
        outlines.push(trace.without_waits().outline());
    }
    assert!(outlines.iter().all(|outline| *outline == outlines[2] && outline.contains("step:apply")), "{outlines:#?}");
    assert_eq!((world.list("FlowRun").await.len(), world.tekton.seen().len()), (3, 9));
}
