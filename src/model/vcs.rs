//! The source change that a flow run delivers.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The source change, as far as the runs tell it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Vcs {
    /// The repository's URL, without credentials.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repository: Option<String>,
    /// The commit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<String>,
    /// The branch that holds the commit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub branch: Option<String>,
    /// The tag that names the commit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tag: Option<String>,
    /// The branch that a pull request targets.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base_branch: Option<String>,
    /// The number of the pull request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pull_request: Option<String>,
    /// The title of the commit or pull request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
}

impl Vcs {
    /// Takes from `other` what is not known yet, unless it speaks of another repository.
    pub fn fill_from(&mut self, other: &Self) {
        if self.repository.is_some() && other.repository.is_some() && self.repository != other.repository {
            return;
        }
        for (mine, theirs) in [
            (&mut self.repository, &other.repository),
            (&mut self.revision, &other.revision),
            (&mut self.branch, &other.branch),
            (&mut self.tag, &other.tag),
            (&mut self.base_branch, &other.base_branch),
            (&mut self.pull_request, &other.pull_request),
            (&mut self.title, &other.title),
        ] {
            if mine.is_none() {
                mine.clone_from(theirs);
            }
        }
    }
}
