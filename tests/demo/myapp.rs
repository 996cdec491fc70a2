//! The example flow: an unedited build run, then test, then deploy.

use testkit::condition;

use crate::setup::Demo;

pub async fn run(demo: &Demo) {
    demo.show("kubectl apply -f examples/myapp/pipelines.yaml -f examples/myapp/flow.yaml").await;
    demo.namespace.checked_flow("myapp").await;
    demo.show("kubectl create -f examples/myapp/build-run.yaml").await;

    let flow_run = demo.namespace.wait_any("FlowRun", |_| true).await;
    let flow_run = demo.follow(&flow_run, |run| !run["status"]["completionTime"].is_null()).await;
    demo.show_outcome(&flow_run).await;
    assert_eq!(condition(&flow_run, "Succeeded")["status"], "True", "the example flow did not succeed");
}
