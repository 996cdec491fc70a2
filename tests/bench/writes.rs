//! Counts the operator's writes at a proxy, refused ones too, with a collector and a sink on.

use std::collections::BTreeMap;
use std::time::Duration;

use testkit::*;

use crate::Size;
use crate::report::{Report, Target};
use crate::rig::{FLOW, Rig};

/// A third of the recorded times: each stage lasts some seconds.
const PACED: Speed = Speed::Times(3.0);
/// Longer than the operator's slowest timer.
const IDLE_SECONDS: usize = 65;

pub async fn measure(size: Size, report: &mut Report) {
    let mut rig = Rig::prepare().await;
    let proxy = Proxy::before(&rig.cluster, &mut rig.operator);
    rig.start_operator().await;

    let example = read("examples/myapp/flow.yaml");
    for (case, flow, speed, test) in [
        ("opened by an event, instant stages", FLOW, Speed::Instant, "test"),
        ("opened by an event, stages of seconds", FLOW, PACED, "test"),
        ("the same, with more tasks", FLOW, PACED, "diamond"),
        ("opened by a run, stages of seconds", &example, PACED, "test"),
    ] {
        let tenant = rig.tenant(flow).await;
        let tekton = Tekton::start(&tenant.namespace);
        tekton.set_speed(speed);
        tekton.on("test", Play::recording(test));
        rig.quiet().await;
        proxy.take_calls();
        if flow == FLOW {
            tenant.send(&events::new_chain_id()).await;
        } else {
            tenant.namespace.create(&yaml(&read("examples/myapp/build-run.yaml"))).await;
        }
        tenant.namespace.exported(&tenant.namespace.flow_run_in("Succeeded").await).await;
        rig.quiet().await;
        count(report, &format!("Writes for three stages: {case}"), &proxy, 24.0);
    }

    // Beside the finished flow runs, one whose run goes on.
    rig.time_event(&rig.tenant(FLOW).await).await;
    rig.quiet().await;
    rig.quiet().await;
    proxy.take_calls();
    let seconds = size.of(IDLE_SECONDS);
    tokio::time::sleep(Duration::from_secs(seconds as u64)).await;
    count(report, &format!("Writes in {seconds} s of idling, Leases aside"), &proxy, 0.0);
}

fn count(report: &mut Report, measure: &str, proxy: &Proxy, limit: f64) {
    let calls = proxy.take_calls();
    report.count(measure, calls.iter().filter(|call| call.is_write()).count(), Target::AtMost(limit));
    let mut kinds = BTreeMap::new();
    for call in &calls {
        *kinds.entry((!call.is_write(), call.to_string(), call.status)).or_insert(0) += 1;
    }
    for ((is_other, kind, status), count) in kinds {
        println!("    {count:3} {kind} ({status}){}", if is_other { ", not counted" } else { "" });
    }
}
