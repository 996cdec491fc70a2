//! What `scripts/demo` runs: the chart and the operator on a real API server, and an example flow from end to end.

mod myapp;
mod release;
mod setup;

use clap::{Parser, ValueEnum};

use setup::Demo;

/// Runs an example flow on a Kubernetes API server on loopback, and shows what came of it.
#[derive(Parser)]
#[command(name = "scripts/demo", bin_name = "scripts/demo")]
struct Options {
    #[arg(value_enum, default_value_t = Scenario::Myapp)]
    scenario: Scenario,
    /// Leave everything up to explore, until Ctrl-C
    #[arg(long)]
    keep: bool,
    /// Replay Tekton's runs this many times as fast as they were recorded
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    speed: u16,
}

#[derive(Clone, Copy, ValueEnum)]
enum Scenario {
    /// Build, test and deploy (examples/myapp)
    Myapp,
    /// A release with approvals, then one that is rolled back (examples/release)
    Release,
}

#[tokio::main]
async fn main() {
    let options = Options::parse();
    // Dropping the demo stops everything that it started.
    tokio::select! {
        () = run(options) => {}
        _ = tokio::signal::ctrl_c() => {}
    }
    println!("\nStopped everything and removed its files.");
}

async fn run(options: Options) {
    let demo = Demo::start(options.speed).await;
    match options.scenario {
        Scenario::Myapp => myapp::run(&demo).await,
        Scenario::Release => release::run(&demo).await,
    }
    if options.keep {
        demo.explain_how_to_explore();
        std::future::pending().await
    }
}
