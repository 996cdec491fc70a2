//! Events on their way in, over HTTP and from JetStream.

use std::fmt;

use crate::model::event::Delivery;

/// Who sent an event, as far as its transport can tell.
#[derive(Clone, PartialEq, Eq)]
pub enum Sender {
    ServiceAccount {
        namespace: String,
        name: String,
    },
    /// A token that is no service account's. It proves nothing until it is compared with a Secret.
    Bearer(String),
    Anonymous,
    Flow {
        namespace: String,
        name: String,
    },
    Nats {
        subject: String,
    },
}

impl fmt::Debug for Sender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ServiceAccount { namespace, name } => write!(f, "ServiceAccount({namespace}/{name})"),
            Self::Bearer(_) => f.write_str("Bearer"),
            Self::Anonymous => f.write_str("Anonymous"),
            Self::Flow { namespace, name } => write!(f, "Flow({namespace}/{name})"),
            Self::Nats { subject } => write!(f, "Nats({subject:?})"),
        }
    }
}

/// Why an event was not taken, in words for its sender.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    Unauthenticated(String),
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    TooLarge(String),
    #[error("{0}")]
    Busy(String),
    #[error("{0}")]
    Unavailable(String),
}

impl Refusal {
    /// Whether the same event may be taken later.
    pub fn is_temporary(&self) -> bool {
        matches!(self, Self::Busy(_) | Self::Unavailable(_))
    }

    /// The word under which it is counted.
    pub fn outcome(&self) -> &'static str {
        match self {
            Self::Unauthenticated(_) => "unauthenticated",
            Self::Forbidden(_) => "forbidden",
            Self::Invalid(_) => "invalid",
            Self::TooLarge(_) => "too_large",
            Self::Busy(_) => "busy",
            Self::Unavailable(_) => "unavailable",
        }
    }
}

/// Where events go once they are read.
pub trait Inbox: Send + Sync + 'static {
    /// Whether `sender` may send to `namespace` at all. It is asked before a body is read.
    fn authorize(&self, namespace: &str, sender: &Sender) -> impl Future<Output = Result<(), Refusal>> + Send;

    /// Returns once the event is stored. A message from NATS has no namespace.
    fn accept(
        &self,
        namespace: Option<&str>,
        sender: &Sender,
        delivery: Delivery,
    ) -> impl Future<Output = Result<(), Refusal>> + Send;

    /// Counts an event or a refused request: `http` or `nats`, and `accepted` or a [`Refusal::outcome`].
    fn count(&self, transport: &'static str, outcome: &'static str);
}
