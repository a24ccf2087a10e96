//! What stands beside a job's story: its contract, its tree, its usage and its labels.

use jobs_store::{JobId, Status};
use maud::{Markup, Render, html};

use super::View;
use crate::ui::widgets::{Tone, href, job_path, work_product};
use crate::ui::words;

impl View<'_> {
    pub(super) fn contract(&self) -> Markup {
        let Self { job, policy, .. } = self;
        let missing = job.ledger.missing_tools(policy);
        // The answer's checks come last, so of a job that did not complete, only that much is known.
        let is_completed = job.status == Status::Completed;
        html! {
            section #contract.card.stack {
                h2 { "Contract" }
                ul.terms {
                    @for tool in &policy.required_tools {
                        (self.term(!missing.contains(&tool.as_str()), html! { "Calls " code { (tool) } }))
                    }
                    @if policy.result_schema.is_some() {
                        (self.term(is_completed, "Answer fits the schema"))
                    }
                    (self.term(is_completed, "Ends with an answer"))
                }
                @if let Some(schema) = &policy.result_schema {
                    details #schema { summary.more { "The schema" } pre { (format!("{:#}", schema.as_json())) } }
                }
                dl.facts {
                    dt { "Retries" } dd { (job.retry_count) " of " (policy.max_retries) " used" }
                    @if policy.supervised {
                        dt { "Silence" } dd { "up to " (words::duration(policy.stall_limit)) }
                        dt { "Tool call" } dd { "up to " (words::duration(policy.tool_limit)) }
                    }
                    dt { "Attempt" } dd { "up to " (words::duration(policy.deadline)) }
                    @if let Some(tokens) = policy.max_tokens {
                        dt { "Tokens" } dd { "up to " (words::number(tokens)) }
                    }
                }
            }
        }
    }

    fn term(&self, is_met: bool, term: impl Render) -> Markup {
        let (tone, verdict) = match (is_met, self.is_running()) {
            (true, _) => (Tone::Good, "Met"),
            (false, true) => (Tone::Plain, "Not yet"),
            (false, false) => (Tone::Bad, "Not met"),
        };
        html! { li { span { (term) } span.badge.(tone) { (verdict) } } }
    }

    pub(super) fn tree(&self) -> Markup {
        let parent = self.job.ancestors.last();
        html! {
            @if parent.is_some() || !self.below.is_empty() {
                section #tree.card.stack {
                    h2 { "Tree" }
                    @if let Some(parent) = parent {
                        p { "Spawned by " (self.link(&job_path(parent), "its parent job")) "." }
                    }
                    (self.branches(&self.job.id))
                }
            }
        }
    }

    fn branches(&self, parent: &JobId) -> Markup {
        let children: Vec<_> = self.below.iter().filter(|node| node.parent == *parent).collect();
        html! {
            @if !children.is_empty() {
                ul.tree {
                    @for child in children {
                        @let agent = self.app.supervisor.agent_name(&child.bot_id);
                        li.(Tone::of(child.status, None)) {
                            (self.link(&job_path(&child.id), child.title.as_ref().unwrap_or(&agent)))
                            p.meta {
                                span { (words::state(child.status, None)) }
                                span { (words::rounded(child.tokens.unsigned_abs())) " tokens" }
                                @if child.detached { span { "detached" } }
                            }
                            (self.branches(&child.id))
                        }
                    }
                }
            }
        }
    }

    pub(super) fn usage(&self) -> Markup {
        let usage = self.job.ledger.usage();
        let below: u64 = self.below.iter().map(|node| node.tokens.unsigned_abs()).sum();
        html! {
            section #usage.card.stack {
                h2 { "Usage" }
                dl.facts {
                    dt { "Tokens in" } dd { (words::number(usage.input_tokens)) }
                    dt { "Tokens out" } dd { (words::number(usage.output_tokens)) }
                    dt { "Model calls" } dd { (words::number(usage.model_calls.into())) }
                    @if below > 0 { dt { "Jobs below" } dd { (words::number(below)) " tokens" } }
                }
                @if usage.estimated { p.muted { "Partly estimated, as the runtime did not report it all." } }
            }
        }
    }

    pub(super) fn details(&self) -> Markup {
        let Self { job, .. } = self;
        let jobs_with = |name, value: &str| href("/ui/jobs", [(name, value)]);
        let agent = self.app.supervisor.agent_name(&job.bot_id);
        html! {
            section #details.card.stack {
                h2 { "Details" }
                dl.facts {
                    dt { "Agent" } dd { (self.link(&jobs_with("agent", &job.bot_id), &agent)) }
                    dt { "Runtime" } dd { (words::runtime(&job.runtime)) }
                    dt { "Owner" } dd { (self.link(&jobs_with("owner", job.owner.as_str()), job.owner.as_str())) }
                    @if let Some(department) = &job.labels.department { dt { "Department" } dd { (department) } }
                    @if let Some(project) = &job.labels.project {
                        dt { "Project" } dd { (self.link(&jobs_with("project", project), project)) }
                    }
                    @if let Some(phase) = &job.labels.phase { dt { "Phase" } dd { (phase) } }
                    @if let Some(place) = &job.labels.work_product {
                        dt { "Work product" } dd { (work_product(place)) }
                    }
                    @if let Some(first) = job.metadata["retryOf"].as_str() {
                        dt { "Retry of" } dd { (self.link(&job_path(&first.into()), "an earlier job")) }
                    }
                    dt { "Created" } dd { (job.created_at.0.strftime("%Y-%m-%d %H:%M UTC")) }
                    dt { "Job" } dd { code.id { (job.id) } }
                    dt { "Conversation" } dd { code.id { (job.conversation_id) } }
                }
                @if let Some(link) = self.app.supervisor.job_link(&job.id).filter(|_| self.is_operator) {
                    label { "Read-only link, to share" input readonly value=(link); }
                }
            }
        }
    }

    /// The holder of a link could not follow it, so they get only the words.
    fn link(&self, address: &str, text: &str) -> Markup {
        html! { @if self.is_operator { a href=(address) { (text) } } @else { (text) } }
    }
}
