//! Every standard type of CDEvents 0.5.1 and 0.4.1, with the fields of its `subject.content`.

use super::{
    STANDARD_PREFIX, SpecVersion,
    shape::{
        Field,
        Shape::{self, FreeOutcome, NonEmpty, Object, OpenObject, Outcome, Text, TextList, Uri, UriReference, Word},
    },
};

pub struct Entry {
    /// As `subject.type` spells it. The type has it in lower case.
    pub subject: &'static str,
    pub predicate: &'static str,
    /// The type's minor version in 0.4.1. Each went up by one in 0.5.1.
    minor: u8,
    pub fields: &'static [Field],
}

impl Entry {
    /// The type without its version.
    pub fn name(&self) -> String {
        format!("{STANDARD_PREFIX}{}.{}", self.subject.to_ascii_lowercase(), self.predicate)
    }

    pub fn type_version(&self, version: SpecVersion) -> String {
        format!("0.{}.0", self.minor + u8::from(version == SpecVersion::V0_5_1))
    }
}

const fn entry(subject: &'static str, predicate: &'static str, minor: u8, fields: &'static [Field]) -> Entry {
    Entry { subject, predicate, minor, fields }
}

const fn may(name: &'static str, shape: Shape) -> Field {
    Field { name, shape, required: false, earlier: None }
}

const fn must(name: &'static str, shape: Shape) -> Field {
    may(name, shape).required()
}

impl Field {
    const fn required(self) -> Self {
        Self { required: true, ..self }
    }

    const fn was(self, name: &'static str, shape: Shape) -> Self {
        Self { earlier: Some((name, shape)), ..self }
    }
}

const ID: Field = must("id", NonEmpty);
const NAME: Field = may("name", Text);
const URI: Field = may("uri", Uri);
const ADDRESS: Field = URI.was("url", Text);
const REFERENCE: Shape = Object(&[ID, may("source", UriReference)]);
const TEST_REFERENCE: Shape = Object(&[ID, may("source", Text)]);
const OUTCOME: Shape = Outcome(&["success", "failure", "cancel", "error"]);

const USER: Field = may("user", NonEmpty);
const SBOM: Field = may("sbom", Object(&[must("uri", UriReference)]));
const ENVIRONMENT: Field = must("environment", REFERENCE);
const ARTIFACT: Field = may("artifactId", NonEmpty);
const DESCRIPTION: Field = may("description", Text);
const SERVICE: Field = may("service", REFERENCE);
const REPOSITORY: Field = may("repository", REFERENCE);
const OWNER: Field = may("owner", Text);
const VIEW_URL: Field = may("viewUrl", Uri).was("viewUrl", Text);
const PIPELINE_NAME: Field = may("pipelineName", Text);
const PIPELINE_RUN: Field = may("pipelineRun", REFERENCE);
const TASK_NAME: Field = may("taskName", Text);
const ERRORS: Field = may("errors", Text);

const REASON: Field = may("reason", Text);
const VERSION: Field = may("version", Text);
const SEVERITY: Field = may("severity", Word(&["low", "medium", "high", "critical"]));
const TEST_OUTCOME: Field = must("outcome", OUTCOME).was("outcome", Outcome(&["pass", "fail", "cancel", "error"]));
const TEST_TYPE: Shape =
    Word(&["performance", "functional", "unit", "security", "compliance", "integration", "e2e", "other"]);
const CASE: Field = may("testCase", Object(&[ID, VERSION, NAME, may("type", TEST_TYPE), URI]));
const SUITE: Field = may("testSuite", Object(&[ID, VERSION, NAME, URI]));
const QUEUED_SUITE: Field = SUITE.was("testSuite", Object(&[ID, VERSION, NAME, may("url", Uri)]));
const SUITE_RUN: Field = may("testSuiteRun", TEST_REFERENCE);
const TRIGGER: Field =
    may("trigger", OpenObject(&[may("type", Word(&["manual", "pipeline", "event", "schedule", "other"])), URI]));
const OUTPUT_TYPE: Field = must("outputType", Word(&["report", "video", "image", "log", "other"]));

const SUMMARY: Field = may("summary", Text);
const CREATOR: Field = may("creator", NonEmpty);
const UPDATED_BY: Field = may("updatedBy", Text);

/// The fields that every ticket has, after those given.
macro_rules! ticket {
    ($($field:expr),*) => {
        &[
            $($field,)*
            must("uri", UriReference),
            may("ticketType", Text),
            may("group", Text),
            may("assignees", TextList),
            may("priority", Text),
            may("labels", TextList),
            may("milestone", Text),
        ]
    };
}

#[rustfmt::skip]
pub static TYPES: [Entry; 45] = [
    entry("artifact", "deleted", 1, &[USER]),
    entry("artifact", "downloaded", 1, &[USER]),
    entry("artifact", "packaged", 2, &[must("change", REFERENCE), SBOM]),
    entry("artifact", "published", 2, &[SBOM, USER]),
    entry("artifact", "signed", 2, &[must("signature", NonEmpty)]),
    entry("branch", "created", 2, &[REPOSITORY]),
    entry("branch", "deleted", 2, &[REPOSITORY]),
    entry("build", "finished", 2, &[may("artifactId", Text)]),
    entry("build", "queued", 2, &[]),
    entry("build", "started", 2, &[]),
    entry("change", "abandoned", 2, &[REPOSITORY]),
    entry("change", "created", 3, &[may("description", NonEmpty), REPOSITORY]),
    entry("change", "merged", 2, &[REPOSITORY]),
    entry("change", "reviewed", 2, &[REPOSITORY]),
    entry("change", "updated", 2, &[REPOSITORY]),
    entry("environment", "created", 2, &[NAME, ADDRESS]),
    entry("environment", "deleted", 2, &[NAME]),
    entry("environment", "modified", 2, &[NAME, ADDRESS]),
    entry("incident", "detected", 2, &[DESCRIPTION, ENVIRONMENT, SERVICE, ARTIFACT]),
    entry("incident", "reported", 2, &[DESCRIPTION, ENVIRONMENT, must("ticketURI", Uri), SERVICE, ARTIFACT]),
    entry("incident", "resolved", 2, &[DESCRIPTION, ENVIRONMENT, SERVICE, ARTIFACT]),
    entry("pipelineRun", "finished", 2, &[PIPELINE_NAME, ADDRESS, may("outcome", OUTCOME).was("outcome", FreeOutcome), ERRORS]),
    entry("pipelineRun", "queued", 2, &[PIPELINE_NAME, ADDRESS]),
    entry("pipelineRun", "started", 2, &[PIPELINE_NAME.required(), ADDRESS.required()]),
    entry("repository", "created", 2, &[must("name", NonEmpty), OWNER, must("uri", Uri).was("url", NonEmpty), VIEW_URL]),
    entry("repository", "deleted", 2, &[NAME, OWNER, ADDRESS, VIEW_URL]),
    entry("repository", "modified", 2, &[NAME, OWNER, ADDRESS, VIEW_URL]),
    entry("service", "deployed", 2, &[ENVIRONMENT, ARTIFACT.required()]),
    entry("service", "published", 2, &[may("environment", REFERENCE)]),
    entry("service", "removed", 2, &[may("environment", REFERENCE)]),
    entry("service", "rolledback", 2, &[ENVIRONMENT, ARTIFACT.required()]),
    entry("service", "upgraded", 2, &[ENVIRONMENT, ARTIFACT.required()]),
    entry("taskRun", "finished", 2, &[TASK_NAME, ADDRESS, PIPELINE_RUN, may("outcome", FreeOutcome), ERRORS]),
    entry("taskRun", "started", 2, &[TASK_NAME, ADDRESS, PIPELINE_RUN]),
    entry("testCaseRun", "finished", 2, &[TEST_OUTCOME, SEVERITY, REASON, ENVIRONMENT, SUITE_RUN, CASE]),
    entry("testCaseRun", "queued", 2, &[TRIGGER, ENVIRONMENT, SUITE_RUN, CASE]),
    entry("testCaseRun", "skipped", 1, &[REASON, may("environment", REFERENCE), SUITE_RUN, CASE]),
    entry("testCaseRun", "started", 2, &[TRIGGER, ENVIRONMENT, SUITE_RUN, CASE]),
    entry("testOutput", "published", 2, &[OUTPUT_TYPE, must("format", Text), URI, may("testCaseRun", TEST_REFERENCE)]),
    entry("testSuiteRun", "finished", 2, &[TEST_OUTCOME, SEVERITY, REASON, ENVIRONMENT, SUITE]),
    entry("testSuiteRun", "queued", 2, &[TRIGGER, ENVIRONMENT, QUEUED_SUITE]),
    entry("testSuiteRun", "started", 2, &[TRIGGER, ENVIRONMENT, SUITE]),
    entry("ticket", "closed", 1, ticket![SUMMARY, CREATOR, must("resolution", NonEmpty), UPDATED_BY]),
    entry("ticket", "created", 1, ticket![SUMMARY.required(), CREATOR.required()]),
    entry("ticket", "updated", 1, ticket![SUMMARY, CREATOR, UPDATED_BY]),
];
