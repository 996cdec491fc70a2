//! Logs, one line each, on standard error.

use tracing_subscriber::EnvFilter;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum LogFormat {
    /// One JSON object a line
    Json,
    /// For reading in a terminal
    Text,
}

pub fn install(format: LogFormat) {
    let wanted = std::env::var("RUST_LOG").ok().filter(|level| !level.is_empty()).unwrap_or_else(|| "info".to_owned());
    // The client libraries log bodies, which can hold tokens and Secrets. Their errors reach our own lines.
    let filter =
        EnvFilter::new(format!("{wanted},kube_client=off,kube_runtime=off,async_nats=off,h2=off,hyper=off,rustls=off"));
    let logger = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_target(false)
        .with_ansi(false);
    match format {
        LogFormat::Json => logger.json().flatten_event(true).with_current_span(false).with_span_list(false).init(),
        LogFormat::Text => logger.init(),
    }
    std::panic::set_hook(Box::new(|panic| tracing::error!("this is a fault of flowtrace: {panic}")));
}
