//! The server's certificate, which follows its files as they are renewed.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use rustls::{
    ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio_rustls::TlsAcceptor;

/// The kubelet swaps a mounted Secret through symbolic links, so the content is compared and not the file's time.
const RELOAD_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Tls {
    certificate: PathBuf,
    key: PathBuf,
    config: Arc<Mutex<Arc<ServerConfig>>>,
    loaded: Pem,
}

#[derive(Clone, Default, PartialEq)]
struct Pem {
    chain: Vec<u8>,
    key: Vec<u8>,
}

impl Tls {
    pub fn load(certificate: impl AsRef<Path>, key: impl AsRef<Path>) -> anyhow::Result<Self> {
        let (certificate, key) = (certificate.as_ref().to_owned(), key.as_ref().to_owned());
        let read = |path: &Path| std::fs::read(path).with_context(|| format!("cannot read {}", path.display()));
        let loaded = Pem { chain: read(&certificate)?, key: read(&key)? };
        let config = Arc::new(Mutex::new(server_config(&loaded, &certificate, &key)?));
        Ok(Self { certificate, key, config, loaded })
    }

    pub(super) fn acceptor(&self) -> TlsAcceptor {
        Arc::clone(&self.config.lock()).into()
    }

    /// Never returns. Files that cannot be used, as in the middle of a renewal, leave the last good pair in place.
    pub(super) async fn follow_files(mut self) {
        loop {
            tokio::time::sleep(RELOAD_INTERVAL).await;
            let (chain, key) = tokio::join!(tokio::fs::read(&self.certificate), tokio::fs::read(&self.key));
            let found = Pem { chain: chain.unwrap_or_default(), key: key.unwrap_or_default() };
            if found == self.loaded {
                continue;
            }
            match server_config(&found, &self.certificate, &self.key) {
                Ok(config) => {
                    *self.config.lock() = config;
                    tracing::info!("reloaded the TLS certificate");
                }
                Err(error) => tracing::warn!(error = format!("{error:#}"), "keeping the previous TLS certificate"),
            }
            self.loaded = found;
        }
    }
}

fn server_config(pem: &Pem, certificate: &Path, key: &Path) -> anyhow::Result<Arc<ServerConfig>> {
    let chain = CertificateDer::pem_slice_iter(&pem.chain).collect::<Result<Vec<_>, _>>().unwrap_or_default();
    ensure!(!chain.is_empty(), "{} holds no certificate in PEM form", certificate.display());
    // The parser's own error can quote a line of the key.
    let private = PrivateKeyDer::from_pem_slice(&pem.key).ok();
    let private = private.with_context(|| format!("{} holds no private key in PEM form", key.display()))?;
    let provider = CryptoProvider::get_default().context("no TLS provider is installed")?;
    let mut config = ServerConfig::builder_with_provider(Arc::clone(provider))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, private)
        .with_context(|| format!("{} is not the key of {}", key.display(), certificate.display()))?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Arc::new(config))
}
