//! How a command reaches the cluster, and what it says when it cannot.

use std::{path::PathBuf, time::Duration};

use anyhow::anyhow;
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterArgs {
    /// The namespace [default: the context's]
    #[arg(short, long)]
    pub namespace: Option<String>,
    /// The kubeconfig context [default: the current one]
    #[arg(long)]
    pub context: Option<String>,
    /// The kubeconfig file [default: $KUBECONFIG, then ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
}

impl ClusterArgs {
    /// A client, and the namespace to work in. Nothing is sent yet.
    pub async fn connect(&self) -> anyhow::Result<(Client, String)> {
        let unusable = |error: &dyn std::error::Error| {
            anyhow!("no cluster is set up: {error}. Set KUBECONFIG, or pass --kubeconfig and --context")
        };
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let mut config = match &self.kubeconfig {
            Some(path) => match Kubeconfig::read_from(path) {
                Ok(file) => Config::from_custom_kubeconfig(file, &options).await,
                Err(error) => Err(error),
            },
            None => Config::from_kubeconfig(&options).await.or_else(|error| match self.context {
                None => Config::incluster().map_err(|_| error),
                Some(_) => Err(error),
            }),
        }
        .map_err(|error| unusable(&error))?;
        config.connect_timeout = Some(Duration::from_secs(10));
        let namespace = self.namespace.clone().unwrap_or_else(|| config.default_namespace.clone());
        Ok((Client::try_from(config).map_err(|error| unusable(&error))?, namespace))
    }
}

/// A failed request as a sentence that says what to do. `resource` is like `flowruns.flowtrace.dev`.
pub fn explain(error: kube::Error, resource: &str) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => {
            let names_an_object = status.details.as_ref().is_some_and(|details| !details.name.is_empty());
            let message = status.message.trim().trim_end_matches('.');
            match status.code {
                401 => {
                    anyhow!("the cluster does not accept your credentials. Log in again, or choose another --context")
                }
                403 => anyhow!("{message}. Choose another namespace with -n, or ask for a role that covers {resource}"),
                404 if !names_an_object => {
                    let product =
                        if resource.ends_with("tekton.dev") { "Tekton Pipelines" } else { "flowtrace's chart" };
                    anyhow!("the cluster does not know {resource}. Install {product}, or choose another --context")
                }
                _ => anyhow!("{message}"),
            }
        }
        kube::Error::Auth(error) => anyhow!("cannot get credentials for the cluster: {error}. Log in again"),
        kube::Error::SerdeError(error) => {
            anyhow!("cannot read the cluster's {resource}: {error}. Use the operator's version of flowtrace")
        }
        other => {
            let cause = anyhow::Error::new(other).root_cause().to_string();
            anyhow!(
                "cannot reach the cluster: {cause}. Check it with `kubectl cluster-info`, or choose another --context"
            )
        }
    }
}
