//! Why a destination did not take something, sorted by what happens next.

use std::{error::Error, io, time::Duration};

/// A cause goes into a status, so it is the same on each try and holds no header, credentials or query.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SendError {
    /// Try again, and not before `after` if the destination named a time.
    #[error("{cause}")]
    Retry { cause: String, after: Option<Duration> },
    /// Another try would get the same answer.
    #[error("{0}")]
    Refused(String),
}

impl SendError {
    pub fn retry(cause: impl Into<String>) -> Self {
        Self::Retry { cause: cause.into(), after: None }
    }
}

/// Why a connection failed, in words of our own: the libraries' texts hold URLs, ports and times.
pub fn connection_failure(error: &(dyn Error + 'static)) -> &'static str {
    let mut next = Some(error);
    while let Some(error) = next {
        next = error.source();
        if let Some(error) = error.downcast_ref::<rustls::Error>() {
            return tls_failure(error);
        }
        if error.to_string() == "dns error" {
            return "its name does not resolve";
        }
        if let Some(error) = error.downcast_ref::<io::Error>() {
            match error.kind() {
                io::ErrorKind::ConnectionRefused => return "the connection was refused",
                io::ErrorKind::TimedOut => return "it did not answer in time",
                io::ErrorKind::HostUnreachable | io::ErrorKind::NetworkUnreachable => return "there is no route to it",
                // `source` skips the error that an `io::Error` wraps.
                _ => next = error.get_ref().map(|inner| inner as &dyn Error).or(next),
            }
        }
    }
    "the connection failed or closed before a reply"
}

fn tls_failure(error: &rustls::Error) -> &'static str {
    use rustls::{CertificateError as Certificate, Error};
    match error {
        Error::InvalidCertificate(Certificate::Expired | Certificate::ExpiredContext { .. }) => {
            "its TLS certificate has expired"
        }
        Error::InvalidCertificate(Certificate::NotValidForName | Certificate::NotValidForNameContext { .. }) => {
            "its TLS certificate is for another name"
        }
        Error::InvalidCertificate(_) => "its TLS certificate is not trusted",
        Error::AlertReceived(_) => "it refused the TLS handshake; it may want a client certificate",
        Error::InvalidMessage(_) => "it does not speak TLS; its URL may need http://",
        _ => "the TLS handshake failed",
    }
}
