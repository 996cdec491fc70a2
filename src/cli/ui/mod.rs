//! `flowtrace ui`: the pages, on loopback and with the caller's credentials.

mod mirror;

use std::{
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
};

use anyhow::Context;
use futures::future::BoxFuture;
use tokio::net::TcpListener;

use self::mirror::Follower;
use super::{
    cluster::ClusterArgs,
    trace::{
        decode, decode_flow_run,
        live::{Cluster, FLOW_RUNS, FLOWS},
        print,
    },
};
use crate::{
    api::FlowRun,
    web::{self, FlowRuns, RunEntry, Site, TraceUrl},
};

const EXAMPLES: &str = "\
Examples:
  flowtrace ui -n shop
  flowtrace ui --listen 127.0.0.1:9000 --trace-url 'http://localhost:16686/trace/{traceId}'";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A loopback address. Port 0 takes any free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8484", value_parser = loopback)]
    listen: SocketAddr,
    #[command(flatten)]
    backend: BackendArgs,
    #[command(flatten)]
    cluster: ClusterArgs,
}

#[derive(clap::Args)]
pub struct BackendArgs {
    /// Where pages link to a trace in your backend, with {traceId} in place of its id
    #[arg(long, value_name = "URL", env = "FLOWTRACE_TRACE_URL")]
    pub trace_url: Option<TraceUrl>,
}

fn loopback(text: &str) -> Result<SocketAddr, String> {
    let port = text.strip_prefix("localhost:").or(text.strip_prefix(':')).unwrap_or(text).parse::<u16>();
    let address = port.map(|port| (Ipv4Addr::LOCALHOST, port).into()).or_else(|_| text.parse::<SocketAddr>());
    match address {
        Ok(address) if address.ip().is_loopback() => Ok(address),
        Ok(_) => Err("the pages have no login and use your credentials, so they are served on loopback only. \
            Use 127.0.0.1, and ssh -L to reach it from elsewhere"
            .to_owned()),
        Err(_) => Err("give an address and a port, like 127.0.0.1:8484".to_owned()),
    }
}

pub fn run(args: Args) -> anyhow::Result<()> {
    super::block_on(serve(args))
}

async fn serve(args: Args) -> anyhow::Result<()> {
    let (client, namespace) = args.cluster.connect().await?;
    let cluster = Cluster { client, namespace: namespace.clone() };
    let listener = (TcpListener::bind(args.listen).await)
        .with_context(|| format!("cannot listen on {} (choose another port with --listen)", args.listen))?;
    let site = Arc::new(Site {
        namespace,
        trace_url: args.backend.trace_url,
        index: Default::default(),
        flow_runs: Box::new(cluster.clone()),
    });

    let flows =
        Follower { cluster: &cluster, kind: FLOWS, site: &site, mirror: |index| &mut index.flows, read: decode };
    let read = |object: &_| decode_flow_run(object).map(|flow_run| RunEntry::of(&flow_run));
    let runs = Follower { cluster: &cluster, kind: FLOW_RUNS, site: &site, mirror: |index| &mut index.runs, read };
    // No cluster and no permission end the command here, rather than give empty pages.
    let (flow_changes, run_changes) = (flows.load().await?, runs.load().await?);

    let (namespace, address) = (&site.namespace, listener.local_addr()?);
    print(&format!("Showing namespace {namespace} at http://{address}/ until Ctrl-C.\n"))?;
    tokio::select! {
        served = axum::serve(listener, web::router(site.clone())).into_future() => Ok(served?),
        never = flows.follow(flow_changes) => match never {},
        never = runs.follow(run_changes) => match never {},
    }
}

impl FlowRuns for Cluster {
    fn read<'a>(&'a self, name: &'a str) -> BoxFuture<'a, anyhow::Result<Option<FlowRun>>> {
        Box::pin(async move { Ok(self.snapshot(name).await?.map(|snapshot| snapshot.flow_run)) })
    }
}
