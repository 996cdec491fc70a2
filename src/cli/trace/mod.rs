//! `flowtrace trace`: a flow run as a waterfall, as a page or as OTLP/JSON.

mod hooks;
pub mod live;
mod lookup;
pub mod saved;
mod stages;
#[cfg(test)]
mod tests;
mod watch;

use std::{
    io::{ErrorKind, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, bail};
use serde_json::{Value, json};

use super::{
    cluster::ClusterArgs,
    input,
    waterfall::{self, Screen},
};
use crate::{
    api::{FlowRun, Phase},
    model::{text::neutralise, time::Time},
    render::{otlp, outline, spans},
    web,
};

const EXAMPLES: &str = "\
Examples:
  flowtrace trace myapp                  the newest flow run of a Flow
  flowtrace trace 2fe3ff8 --watch        follow a commit's delivery, and exit with its outcome
  kubectl get pipelineruns,taskruns -o json | flowtrace trace -f -
  flowtrace trace -f runs.yaml -o otlp > trace.json
  flowtrace trace myapp -o html > trace.html";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct TraceArgs {
    /// A FlowRun's name, chain id, trace id or commit, or the name of its Flow or of one of its runs
    #[arg(value_name = "FLOWRUN", required_unless_present = "file")]
    flow_run: Option<String>,
    /// Saved FlowRuns, PipelineRuns with their TaskRuns, or GitLab or CircleCI webhooks, in JSON or YAML; - is standard input
    #[arg(short, long, alias = "filename")]
    file: Option<PathBuf>,
    /// What to print
    #[arg(short, long, value_enum, default_value_t)]
    output: Output,
    /// Follow the flow run until it ends, and fail unless it succeeds
    #[arg(short, long, conflicts_with = "file")]
    watch: bool,
    #[command(flatten)]
    backend: super::ui::BackendArgs,
    #[command(flatten)]
    cluster: ClusterArgs,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Output {
    /// A waterfall with the critical path
    #[default]
    Text,
    /// OTLP/JSON, which a collector takes at /v1/traces
    Otlp,
    /// One self-contained page, to attach to a ticket
    Html,
}

/// A flow run, and the moment up to which it is known.
pub struct Snapshot {
    pub flow_run: FlowRun,
    pub now: Time,
}

pub fn run(args: TraceArgs) -> anyhow::Result<ExitCode> {
    let (snapshots, code) = match &args.file {
        Some(path) => (from_file(path, args.flow_run.as_deref())?, ExitCode::SUCCESS),
        None => super::block_on(from_cluster(&args))?,
    };
    print(&match args.output {
        Output::Text => {
            let screen = Screen::of_standard_output();
            let draw =
                |snapshot: &Snapshot| waterfall::draw(&snapshot.flow_run, snapshot.now, screen).join("\n") + "\n";
            snapshots.iter().map(draw).collect::<Vec<_>>().join("\n")
        }
        Output::Html => match snapshots.as_slice() {
            [Snapshot { flow_run, now }] => web::standalone_page(flow_run, *now, args.backend.trace_url.as_ref())?,
            _ => bail!("the file holds {} flow runs, and a page shows one. Name it before -f", snapshots.len()),
        },
        Output::Otlp => format!("{:#}\n", otlp_json(&snapshots)?),
    })?;
    Ok(code)
}

fn from_file(path: &Path, query: Option<&str>) -> anyhow::Result<Vec<Snapshot>> {
    saved::snapshots(input::read_objects(path)?, query).with_context(|| input::describe(path))
}

async fn from_cluster(args: &TraceArgs) -> anyhow::Result<(Vec<Snapshot>, ExitCode)> {
    let (client, namespace) = args.cluster.connect().await?;
    let cluster = live::Cluster { client, namespace };
    let mut snapshot = cluster.find(args.flow_run.as_deref().unwrap_or_default()).await?;
    if args.watch {
        snapshot = watch::until_ended(&cluster, snapshot).await?;
    }
    let has_succeeded = snapshot.flow_run.status.as_ref().is_some_and(|status| status.phase == Phase::Succeeded);
    Ok((vec![snapshot], if args.watch && !has_succeeded { ExitCode::FAILURE } else { ExitCode::SUCCESS }))
}

fn otlp_json(snapshots: &[Snapshot]) -> anyhow::Result<Value> {
    let mut resource_spans = Vec::new();
    for Snapshot { flow_run, now } in snapshots {
        let all = spans::all_spans(flow_run, *now);
        // Nobody reads the spans by eye, so what they lack is said aside.
        outline::notes(&all).iter().for_each(|note| remark(note));
        if !flow_run.has_ended() {
            remark(&format!("{} has not ended, so its unfinished spans end at {now}.", flow_run.name()));
        }
        let mut request = otlp::json(&spans::resource(flow_run), &all);
        let parts = request.get_mut("resourceSpans").and_then(Value::as_array_mut).filter(|_| !all.is_empty());
        resource_spans.extend(parts.map(std::mem::take).unwrap_or_default());
    }
    if resource_spans.is_empty() {
        bail!("there are no spans yet: the flow run holds events, but its chain has not started");
    }
    Ok(json!({"resourceSpans": resource_spans}))
}

/// Writes to standard output. A reader that has seen enough, such as `head`, is no error.
pub fn print(text: &str) -> anyhow::Result<()> {
    let mut out = std::io::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error).context("cannot write to standard output"),
        _ => Ok(()),
    }
}

/// Says something on standard error, if anybody still reads it.
pub fn remark(text: &str) {
    let _ = writeln!(std::io::stderr(), "{}", neutralise(text));
}

/// Reads an object as `T`. An error names the object and the field.
pub fn decode<T: serde::de::DeserializeOwned>(object: &Value) -> anyhow::Result<T> {
    serde_path_to_error::deserialize(object).map_err(|error| {
        let name = format!("{} {}", text_at(object, "/kind"), text_at(object, "/metadata/name"));
        anyhow::anyhow!(neutralise(&crate::model::text::message(&format!("{name}: {error}"))))
    })
}

pub fn decode_flow_run(object: &Value) -> anyhow::Result<FlowRun> {
    let version = object.pointer("/spec/formatVersion").and_then(Value::as_u64).unwrap_or_default();
    if version > u64::from(crate::api::FORMAT_VERSION) {
        bail!("FlowRun {:?} was written by a newer operator. Upgrade flowtrace", text_at(object, "/metadata/name"));
    }
    decode(object)
}

pub fn text_at<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}
