//! What steps are told: by the chart's admission policy, and in the example. No pod runs here.

use serde_json::{Value, json};
use testkit::*;

const RUN_UID: &str = "11111111-2222-4333-8444-555555555555";
const TASK_UID: &str = "f3c111d0-923c-41a1-8c08-209ddf510099";
const ENDPOINT: &str = "http://collector.example:4318";

/// Each variable's value, by its name.
fn env(container: &Value) -> Value {
    items(&container["env"]).iter().map(|variable| (text(&variable["name"]), variable["value"].clone())).collect()
}

#[tokio::test]
async fn the_admission_policy_gives_unedited_steps_their_context() {
    let flags =
        ["--feature-gates=MutatingAdmissionPolicy=true", "--runtime-config=admissionregistration.k8s.io/v1beta1=true"];
    let options = ClusterOptions {
        api_server_flags: flags.map(String::from).into(),
        chart: false,
        tekton_crds: false,
        ..Default::default()
    };
    let cluster = Cluster::start(options).await;
    let values = json!({"stepContextPolicy": {"enabled": true}, "otlp": {"endpoint": ENDPOINT}});
    let namespace = Release::install(&cluster, "flowtrace", "flowtrace-system", values).await.namespace;
    let from_label = json!({"fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.labels['tekton.dev/taskRunUID']"}});
    let own = json!([
        {"name": "FLOWTRACE_TASKRUN_UID", "valueFrom": from_label},
        {"name": "TRACEPARENT", "value": "own"},
        {"name": "OTEL_EXPORTER_OTLP_PROTOCOL", "value": "grpc"},
    ]);
    let mut pod = json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"name": "task", "labels": {"tekton.dev/pipelineRunUID": RUN_UID, "tekton.dev/taskRunUID": TASK_UID}},
        "spec": {"serviceAccountName": "flowtrace", "containers": [
            {"name": "step-plain", "image": "x"},
            {"name": "sidecar-db", "image": "x"},
            {"name": "step-own", "image": "x", "env": own},
            {"name": "step-secrets", "image": "x", "envFrom": [{"secretRef": {"name": "x"}}]},
        ]},
    });
    let admitted = async |pod: &Value| items(&namespace.dry_run(pod).await.unwrap()["spec"]["containers"]).to_vec();

    let containers = eventually("the policy to be in force", || async {
        let containers = admitted(&pod).await;
        if containers[0]["env"].is_null() { Err(json!(containers).to_string()) } else { Ok(containers) }
    })
    .await;

    // Tekton runs steps in this order.
    let names: Vec<_> = containers.iter().map(|container| text(&container["name"])).collect();
    assert_eq!(names, ["step-plain", "sidecar-db", "step-own", "step-secrets"]);
    let mut context = json!({
        "FLOWTRACE_TASKRUN_UID": TASK_UID, "FLOWTRACE_PIPELINERUN_UID": RUN_UID,
        "TRACEPARENT": "00-11111111222243338444555555555555-8c08209ddf510099-01",
    });
    assert_eq!(env(&containers[3]), context);
    context["OTEL_EXPORTER_OTLP_ENDPOINT"] = ENDPOINT.into();
    assert_eq!(env(&containers[0]), context);
    assert_eq!(env(&containers[1]), json!({}));
    let added = json!({"name": "FLOWTRACE_PIPELINERUN_UID", "value": RUN_UID});
    assert_eq!(items(&containers[2]["env"]), [items(&own), &[added]].concat());

    let caller = r#"{"traceparent":"00-2f8d7a4c3b1e9f6d2a8c5e7b3f1d9a4c-a7e3f2d8c1b5e9a2-01"}"#;
    pod["metadata"]["annotations"] = json!({"tekton.dev/pipelinerunSpanContext": caller});
    assert_eq!(env(&admitted(&pod).await[0])["TRACEPARENT"], "00-2f8d7a4c3b1e9f6d2a8c5e7b3f1d9a4c-8c08209ddf510099-01");
    pod["metadata"]["labels"] = json!({});
    assert_eq!(env(&admitted(&pod).await[0]), json!({}));
}

#[tokio::test]
async fn the_examples_deploy_step_hands_the_chain_to_the_application() {
    let (namespace, collector) = (Namespace::new("in-step").await, Collector::start());
    for file in ["app", "pipeline", "flow"] {
        for object in yaml_documents(&read(format!("examples/in-step/{file}.yaml"))) {
            namespace.apply(&object).await;
        }
    }
    let token = namespace.token("myapp-deployer", &[]).await;
    let deployer = namespace.cluster.connect(&token, namespace.name()).await;
    let pipeline = yaml(&read("examples/in-step/pipeline.yaml"));
    let script = text(&pipeline["spec"]["tasks"][0]["taskSpec"]["steps"][1]["script"]);
    let mut step = deployer.command("/bin/sh");
    step.args(["-c", &script.replace("/tools/flowtrace", flowtrace_binary().to_str().unwrap())]).envs([
        ("PATH", program("kubectl").parent().unwrap().to_str().unwrap()),
        ("IMAGE", "registry.example.com/myorg/myapp:second"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url()),
        ("FLOWTRACE_CHAIN_ID", RUN_UID),
        ("FLOWTRACE_ENVIRONMENT", "staging"),
        ("FLOWTRACE_TASKRUN_UID", TASK_UID),
    ]);

    run(step).await.ok();

    let deployment = namespace.get("Deployment", "myapp").await;
    let app = &deployment["spec"]["template"]["spec"]["containers"][0];
    assert_eq!(app["image"], "registry.example.com/myorg/myapp:second");
    // The kubelet fills in only variables that come earlier.
    let first = [json!({"name": "CHAIN_ID", "value": RUN_UID}), json!({"name": "ENVIRONMENT", "value": "staging"})];
    assert_eq!(items(&app["env"])[..2], first);
    assert_eq!(collector.span("replace").await.attributes["deployment.environment.name"], "staging");
}
