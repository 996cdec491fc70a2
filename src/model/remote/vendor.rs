//! The vendors, their names for projects, and the identities that a job can work out for itself.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

use crate::model::{ids, text};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Vendor {
    #[default]
    GitLab,
    CircleCi,
}

impl Vendor {
    /// As in a Flow's fields and a webhook's path.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::GitLab => "gitlab",
            Self::CircleCi => "circleci",
        }
    }

    pub fn default_url(self) -> &'static str {
        match self {
            Self::GitLab => "https://gitlab.com",
            Self::CircleCi => "https://circleci.com",
        }
    }

    /// CircleCI writes `github/` in a webhook and `gh/` in its API.
    pub fn normal_project(self, project: &str) -> String {
        match (self, project.split_once('/')) {
            (Self::CircleCi, Some(("github", rest))) => format!("gh/{rest}"),
            (Self::CircleCi, Some(("bitbucket", rest))) => format!("bb/{rest}"),
            _ => project.to_owned(),
        }
    }

    pub fn same_project(self, a: &str, b: &str) -> bool {
        let (a, b) = (self.normal_project(a), self.normal_project(b));
        // Only CircleCI's opaque slugs tell upper from lower case.
        if self == Self::CircleCi && a.starts_with("circleci/") { a == b } else { a.eq_ignore_ascii_case(&b) }
    }

    pub fn check_project(self, project: &str) -> Result<(), String> {
        let is_name = |part: &&str| {
            part.chars().any(|c| c != '.') && part.chars().all(|c| c.is_ascii_alphanumeric() || "_.-+".contains(c))
        };
        let parts: Vec<&str> = project.split('/').collect();
        let (has_shape, advice) = match self {
            Self::GitLab => {
                (parts.len() >= 2 && !project.ends_with(".git"), "GitLab project's path. Write one like myorg/myapp")
            }
            Self::CircleCi => (
                matches!(parts[..], ["gh" | "github" | "bb" | "bitbucket" | "circleci", _, _]),
                "CircleCI project's slug. Copy it from the project's settings; it looks like gh/myorg/myapp",
            ),
        };
        if has_shape && project.len() <= 255 && parts.iter().all(is_name) {
            return Ok(());
        }
        Err(format!("{} is not a {advice}", text::quoted(project)))
    }

    /// The chain of a pipeline that was given none. `server` is any URL of its server.
    pub fn chain_of_pipeline(self, server: &str, id: &str) -> String {
        match self {
            Self::GitLab => ids::derived_chain_id(&["gitlab", &host(server), id]),
            // The id is a UUID, and a job does not know its server.
            Self::CircleCi => ids::derived_chain_id(&["circleci", &id.to_ascii_lowercase()]),
        }
    }
}

impl fmt::Display for Vendor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::GitLab => "GitLab",
            Self::CircleCi => "CircleCI",
        })
    }
}

/// A retry is a new job of the same name, so the name stands for the task.
pub fn gitlab_task_id(server: &str, pipeline: &str, job_name: &str) -> String {
    ids::short_hash(&["gitlab", &host(server), pipeline, job_name.trim()])
}

fn host(server: &str) -> String {
    Url::parse(server).ok().and_then(|url| url.host_str().map(str::to_owned)).unwrap_or_default()
}
