//! Every id and name that flowtrace makes. Nothing is random, so a restart makes the same ones.
//! Stored flow runs depend on these values: they must never change.

use sha2::{Digest, Sha256};

use super::trace::{SpanId, TraceId};

/// Hashes `parts` so that no two different lists give the same input.
pub fn digest(parts: &[&str]) -> [u8; 32] {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update((part.len() as u64).to_be_bytes());
        hasher.update(part);
    }
    hasher.finalize().into()
}

/// The first 20 hex digits of [`digest`].
pub fn short_hash(parts: &[&str]) -> String {
    hex::encode(leading::<10>(digest(parts)))
}

fn leading<const N: usize>(hash: [u8; 32]) -> [u8; N] {
    std::array::from_fn(|index| hash[index])
}

/// The id of an emitted event.
pub fn event_id(run_name: &str, full_type: &str) -> String {
    hex::encode(leading::<10>(Sha256::digest(format!("{run_name}:{full_type}")).into()))
}

/// A chain id in the shape of a version 4 UUID.
pub fn derived_chain_id(identity: &[&str]) -> String {
    let mut bytes: [u8; 16] = leading(digest(identity));
    bytes[6] = bytes[6] & 0x0f | 0x40;
    bytes[8] = bytes[8] & 0x3f | 0x80;
    [&bytes[..4], &bytes[4..6], &bytes[6..8], &bytes[8..10], &bytes[10..]].map(hex::encode).join("-")
}

fn uuid_bytes(text: &str) -> Option<[u8; 16]> {
    let mut bytes = [0; 16];
    hex::decode_to_slice(text.replace('-', ""), &mut bytes).ok()?;
    (bytes[8..] != [0; 8]).then_some(bytes)
}

/// The trace of a chain: its 32 hex digits if it is a UUID, as a run's UID is, and else a hash.
pub fn trace_of_chain(chain_id: &str) -> TraceId {
    TraceId::from_bytes(uuid_bytes(chain_id).unwrap_or_else(|| leading(digest(&["trace", chain_id]))))
}

/// A span id from stored identity.
pub fn span_id(identity: &[&str]) -> SpanId {
    SpanId::from_bytes(leading(digest(identity)))
}

/// The root span that we mint. Two Flows that open on the same chain each get their own.
pub fn root_span_id(namespace: &str, flow: &str, chain_id: &str) -> SpanId {
    span_id(&["root", namespace, flow, chain_id])
}

/// The last 16 hex digits of a TaskRun's UID, which a step can read from its pod's labels.
pub fn task_span_id(uid: &str) -> SpanId {
    uuid_bytes(uid).map_or_else(
        || span_id(&["task", uid]),
        |bytes| SpanId::from_bytes(std::array::from_fn(|index| bytes[8 + index])),
    )
}

/// A DNS label of at most 63 characters: as much of `hint` as fits, then a hash of `identity`.
pub fn object_name(hint: &str, identity: &[&str]) -> String {
    let label = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' };
    let hint: String = hint.chars().map(label).take(46).collect();
    let hash = hex::encode(leading::<8>(digest(identity)));
    format!("{}-{hash}", hint.trim_end_matches('-')).trim_start_matches('-').to_owned()
}

/// One FlowRun for each Flow and chain: the API server refuses a second.
pub fn flow_run_name(flow: &str, chain_id: &str) -> String {
    object_name(flow, &[flow, chain_id])
}

/// The name of a first attempt that an event triggered, if the event's id is fit for one.
pub fn run_name_from_event(stage: &str, event_id: &str) -> Option<String> {
    let fit = (16..=20).contains(&event_id.len())
        && event_id.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit());
    fit.then(|| format!("{stage}-{event_id}"))
}

/// The name of any other attempt.
pub fn run_name(flow_run_uid: &str, stage: &str, attempt: u32) -> String {
    format!("{stage}-{}", short_hash(&[flow_run_uid, stage, &attempt.to_string()]))
}

#[cfg(test)]
mod tests {
    use super::*;

    const UID: &str = "f3c111d0-923c-41a1-8c08-209ddf510099";

    #[test]
    fn an_event_id_is_the_hash_of_run_and_type() {
        let id = event_id("build-nodejs-demo-app-abc123", "dev.cdevents.artifact.published.0.3.0");
        assert_eq!(id, "bd8b65b99c51ad746006");
    }

    #[test]
    fn uids_give_trace_and_task_span_ids() {
        assert_eq!(trace_of_chain(UID).to_string(), "f3c111d0923c41a18c08209ddf510099");
        assert_eq!(task_span_id(UID).to_string(), "8c08209ddf510099");
        assert_ne!(trace_of_chain("00000000-0000-0000-0000-000000000000"), TraceId::INVALID);
    }

    #[test]
    fn a_derived_chain_is_a_version_4_uuid() {
        let chain = derived_chain_id(&["event", "x"]);
        assert_eq!(chain.split('-').map(str::len).collect::<Vec<_>>(), [8, 4, 4, 4, 12]);
        assert_eq!(&chain[14..15], "4");
        assert!("89ab".contains(&chain[19..20]));
    }

    #[test]
    fn names_fit_a_label() {
        assert_eq!(flow_run_name(&"a".repeat(63), UID).len(), 63);
        assert_eq!(run_name(UID, &"a".repeat(42), 1).len(), 63);
        assert_eq!(object_name("é/", &["x"]).len(), 16);
        assert_eq!(run_name_from_event("test", "a1b2c3d4e5f6g7h8").unwrap(), "test-a1b2c3d4e5f6g7h8");
        assert_eq!(run_name_from_event("test", "9f3b61ac"), None);
        assert_eq!(run_name_from_event("test", "A1B2C3D4E5F6G7H8"), None);
    }
}
