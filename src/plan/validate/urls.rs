//! The URLs that a Flow may make the operator call.

use url::Url;

use super::Findings;
use crate::{api::FlowSpec, model::limits};

/// The operator's `--allow-url` prefixes.
#[derive(Clone, Debug, Default)]
pub struct AllowedUrls(pub Vec<Url>);

impl AllowedUrls {
    /// Compares the parts, so that neither `https://otel.example.com.evil.test` nor `/team/../other` passes.
    pub fn check(&self, written: &str) -> Result<(), String> {
        let url = parse(written)?;
        let is_covered = self.0.iter().any(|prefix| {
            let below = url.path().strip_prefix(prefix.path().trim_end_matches('/'));
            prefix.origin() == url.origin() && below.is_some_and(|below| below.is_empty() || below.starts_with('/'))
        });
        match is_covered {
            true => Ok(()),
            false => Err(format!(
                "the operator's --allow-url does not cover this URL at {}. Ask its administrator to add it.",
                url.origin().ascii_serialization()
            )),
        }
    }
}

fn parse(written: &str) -> Result<Url, String> {
    let url = Url::parse(written).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or("this is no URL. Write one that starts with https:// or http://.")?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err("a URL may hold no credentials. Put them in a Secret.".to_owned());
    }
    // Some servers decode these before they resolve `..`.
    if ["%2f", "%5c", "..;"].iter().any(|escape| url.path().to_ascii_lowercase().contains(escape)) {
        return Err("the path holds an encoded slash. Write it plainly.".to_owned());
    }
    Ok(url)
}

pub(super) fn check(flow: &FlowSpec, allowed: Option<&AllowedUrls>, findings: &mut Findings) {
    let sinks: Vec<&String> = flow.events.sinks.iter().map(|sink| &sink.url).collect();
    let exporters = flow.tracing.exporters.iter().map(|exporter| &exporter.endpoint).collect();
    for (list, field, urls) in [("spec.events.sinks", "url", sinks), ("spec.tracing.exporters", "endpoint", exporters)]
    {
        findings.unless(urls.len() <= limits::DESTINATIONS, list, super::too_many(limits::DESTINATIONS));
        for (index, url) in urls.into_iter().enumerate() {
            if let Err(problem) = check_one(url, allowed) {
                findings.add(format!("{list}[{index}].{field}"), problem);
            }
        }
    }
}

pub(super) fn check_one(url: &str, allowed: Option<&AllowedUrls>) -> Result<(), String> {
    allowed.map_or_else(|| parse(url).map(drop), |allowed| allowed.check(url))
}
