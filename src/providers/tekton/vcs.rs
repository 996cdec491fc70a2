//! The source change of a run: from Pipelines-as-Code, common params and `git-clone` results.

use url::Url;

use super::objects::{Named, PipelineRun, TaskRun, annotation};
use crate::model::{text, vcs::Vcs};

const VALUE_BYTES: usize = 256;

// Names are compared in lower case, without dashes, dots and underscores.
const REPOSITORY_PARAMS: &[&str] =
    &["giturl", "repourl", "gitrepourl", "repositoryurl", "gitrepositoryurl", "gitrepo", "gitrepository", "sourceurl"];
/// These name a repository only if the value looks like one.
const VAGUE_REPOSITORY_PARAMS: &[&str] = &["url", "repo", "repository"];
const REVISION_PARAMS: &[&str] =
    &["gitcommit", "gitsha", "commitsha", "commit", "sha", "gitrevision", "revision", "gitref"];
const BRANCH_PARAMS: &[&str] = &["gitbranch", "sourcebranch", "branchname", "branch"];
const BASE_BRANCH_PARAMS: &[&str] = &["targetbranch", "basebranch"];
const PULL_REQUEST_PARAMS: &[&str] = &["pullrequestnumber", "pullrequest", "prnumber"];
const COMMIT_RESULTS: &[&str] = &["chainsgitcommit", "commit"];
const URL_RESULTS: &[&str] = &["chainsgiturl", "url"];

pub(super) fn is_clone_result(name: &str) -> bool {
    COMMIT_RESULTS.iter().chain(URL_RESULTS).any(|known| is_named(name, known))
}

pub(super) fn vcs(run: &PipelineRun, tasks: &[&TaskRun]) -> Vcs {
    let mut vcs = from_pipelines_as_code(run);
    vcs.fill_from(&from_params(&run.spec.params));
    let results = tasks.iter().map(|task| &task.status.results).chain([&run.status.results]);
    for clone in results.filter_map(|results| from_clone(results)) {
        vcs.fill_from(&clone);
    }
    vcs
}

fn from_pipelines_as_code(run: &PipelineRun) -> Vcs {
    let get = |key: &str| {
        let value = annotation(&run.metadata, &format!("pipelinesascode.tekton.dev/{key}"))?.trim();
        (!value.is_empty()).then_some(value)
    };
    let mut vcs = Vcs {
        repository: get("repo-url").and_then(repository),
        revision: get("sha").map(bounded),
        pull_request: get("pull-request").map(bounded),
        title: get("sha-title").map(bounded),
        ..Vcs::default()
    };
    // For a pull request, `branch` is its target. A push that merges one carries its number too.
    let is_pull_request =
        vcs.pull_request.is_some() && !get("event-type").is_some_and(|kind| kind.eq_ignore_ascii_case("push"));
    if is_pull_request {
        vcs.base_branch = get("branch").map(branch);
        set_head(&mut vcs, get("source-branch"));
    } else {
        set_head(&mut vcs, get("branch").or(get("source-branch")));
    }
    vcs
}

fn from_params(params: &[Named]) -> Vcs {
    let get = |names| values(params, names).next();
    let vague = values(params, VAGUE_REPOSITORY_PARAMS).find(|url| url.ends_with(".git") || url.starts_with("git@"));
    let mut vcs = Vcs {
        repository: get(REPOSITORY_PARAMS).or(vague).and_then(repository),
        revision: values(params, REVISION_PARAMS).find(|revision| is_commit(revision)).map(bounded),
        base_branch: get(BASE_BRANCH_PARAMS).map(branch),
        pull_request: get(PULL_REQUEST_PARAMS).filter(|number| number.parse::<u64>().is_ok()).map(bounded),
        ..Vcs::default()
    };
    // With no repository, a `revision` that is no commit could be anything's, such as a Helm release's.
    let named_ref = values(params, REVISION_PARAMS).find(|revision| !is_commit(revision) && vcs.repository.is_some());
    set_head(&mut vcs, get(BRANCH_PARAMS).or(named_ref));
    vcs
}

fn from_clone(results: &[Named]) -> Option<Vcs> {
    let commit = values(results, COMMIT_RESULTS).find(|commit| is_commit(commit))?;
    let repository = values(results, URL_RESULTS).next().and_then(repository);
    Some(Vcs { repository, revision: Some(bounded(commit)), ..Vcs::default() })
}

/// The text of the entries with these names, in the order of `names`.
fn values<'a>(entries: &'a [Named], names: &'static [&str]) -> impl Iterator<Item = &'a str> {
    (names.iter())
        .filter_map(|name| entries.iter().find(|entry| is_named(&entry.name, name))?.value.as_str())
        .map(str::trim)
        .filter(|value| !value.is_empty() && !value.contains("$(") && !value.contains("{{"))
}

fn is_named(name: &str, known: &str) -> bool {
    name.bytes().filter(u8::is_ascii_alphanumeric).map(|byte| byte.to_ascii_lowercase()).eq(known.bytes())
}

fn is_commit(revision: &str) -> bool {
    (6..=64).contains(&revision.len()) && revision.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn set_head(vcs: &mut Vcs, reference: Option<&str>) {
    match reference.and_then(|reference| reference.strip_prefix("refs/tags/")) {
        Some(tag) => vcs.tag = Some(bounded(tag)),
        None => vcs.branch = reference.map(branch),
    }
}

fn branch(reference: &str) -> String {
    bounded(reference.strip_prefix("refs/heads/").unwrap_or(reference))
}

fn bounded(value: &str) -> String {
    text::clip(value, VALUE_BYTES)
}

/// One spelling for every way to clone a repository, with no credentials. What cannot be parsed is
/// dropped, since a secret in it could not be found.
pub(in crate::providers) fn repository(written: &str) -> Option<String> {
    let url = match written.split_once(':') {
        _ if written.contains("://") => Url::parse(written).ok()?,
        Some((host, path)) if host.contains('@') => {
            Url::parse(&format!("ssh://{host}/{}", path.trim_start_matches('/'))).ok()?
        }
        _ => return None,
    };
    // A password with a raw `/`, `?` or `#` in it ends the authority early, and would stay behind.
    if [Some(url.path()), url.query(), url.fragment()].into_iter().flatten().any(|part| part.contains('@')) {
        return None;
    }
    let (host, path) = (url.host_str()?, url.path().trim_end_matches('/').trim_end_matches(".git"));
    Some(bounded(&match (url.scheme(), url.port()) {
        (scheme @ ("http" | "https"), Some(port)) => format!("{scheme}://{host}:{port}{path}"),
        ("http", None) => format!("http://{host}{path}"),
        _ => format!("https://{host}{path}"),
    }))
}
