//! The list of jobs, with its filters and its search.

use axum::extract::{Query, State};
use axum::response::{IntoResponse, Redirect};
use jobs_store::{Cursor, JobFilter, JobSearch, JobSummary, ResultPage, Status};
use maud::{Markup, html};
use serde::Deserialize;
use supervisor::Caller;

use super::layout::{Frame, Section};
use super::reply::{Result, cursor};
use super::widgets::{empty, heading, href, job_path, status, when};
use super::words;
use crate::App;
use crate::api::Problem;

const PAGE_JOBS: u32 = 50;
/// How many jobs a search reads at first, which is quick, and then each time it is asked to go on.
const FIRST_REACH: u32 = 2_000;
const FURTHER_REACH: u32 = 100_000;
const MAX_SEARCH_CHARS: usize = 200;
const STATUSES: [Status; 4] = [Status::Running, Status::Completed, Status::Failed, Status::Aborted];

/// The form, in which an empty field is no filter.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct Asked {
    q: String,
    status: String,
    agent: String,
    project: String,
    owner: String,
    before: String,
}

struct Listing {
    jobs: Vec<JobSummary>,
    older: Option<Cursor>,
    /// How many jobs a search read, if it stopped short of both a full page and the oldest job.
    reach: Option<u32>,
}

pub(super) async fn page(
    State(app): State<App>,
    frame: Frame,
    Query(asked): Query<Asked>,
) -> Result {
    let text = asked.q.trim();
    if !text.is_empty()
        && let Ok(job) = app.supervisor.find(&Caller::operator(), text, ResultPage::NONE).await
    {
        return Ok(Redirect::to(&job_path(&job.id)).into_response());
    }
    let Listing { jobs, older, reach } = list(&app, text, asked.filter(&app)?).await?;

    let content = html! {
        (heading("Jobs", "Every job of every service, newest first."))
        (asked.form(&app))
        div #jobs.card.flush {
            @if !jobs.is_empty() {
                (table(&jobs, &app))
            } @else if asked == Asked::default() {
                (empty("No jobs yet", &html! {
                    a href="/ui/bots" { "Run a bot" } ", call " code { "spawn_agent" } " over MCP, or send "
                    code { "POST /orchestrator/run" } "."
                }))
            } @else {
                (empty(if reach.is_some() { "No match so far" } else { "No job matches" }, &html! {
                    "Try other words, or " a href="/ui/jobs" { "clear the filters" } "."
                }))
            }
        }
        footer #pages.row {
            p.muted {
                @if let (Some(reach), Some(oldest)) = (reach, &older) {
                    "Searched " (words::counted(reach.into(), "job")) ", back to those created "
                    (when(oldest.created_at)) ". There are older ones. "
                }
                @if !text.is_empty() {
                    "A search reads titles, and the first " (words::number(JobSearch::CHARS.into()))
                    " characters of each task, answer and error."
                }
            }
            div.buttons {
                @if !asked.before.is_empty() { a.button href=(asked.at("")) { "Newest" } }
                @if let Some(older) = &older {
                    a.button rel="next" href=(asked.at(&older.to_string())) {
                        @if reach.is_some() { "Search older jobs" } @else { "Older" }
                    }
                }
            }
        }
    };
    // A search is too costly to repeat for every change.
    let frame = if text.is_empty() { frame } else { frame.following(String::new()) };
    Ok(frame.page(Section::Jobs, "Jobs", &content))
}

async fn list(app: &App, text: &str, filter: JobFilter) -> Result<Listing> {
    if text.is_empty() {
        let (jobs, older) =
            app.supervisor.list_jobs(&Caller::operator(), filter, PAGE_JOBS).await?;
        return Ok(Listing { jobs, older, reach: None });
    }
    if text.chars().nth(MAX_SEARCH_CHARS).is_some() {
        let cure = format!("Search for at most {MAX_SEARCH_CHARS} characters.");
        return Err(Problem::invalid("q", cure).into());
    }
    let reach = if filter.before.is_some() { FURTHER_REACH } else { FIRST_REACH };
    let JobSearch { found: jobs, horizon } =
        app.supervisor.store().search_jobs(&filter, text, reach, PAGE_JOBS).await?;
    Ok(match jobs.get(PAGE_JOBS as usize - 1) {
        Some(last) => {
            let older = Cursor { created_at: last.created_at, id: last.id.to_string() };
            Listing { jobs, older: Some(older), reach: None }
        }
        None => Listing { jobs, reach: horizon.is_some().then_some(reach), older: horizon },
    })
}

impl Asked {
    fn filter(&self, app: &App) -> Result<JobFilter> {
        fn given(field: &str) -> Option<&str> {
            Some(field.trim()).filter(|field| !field.is_empty())
        }
        let status = given(&self.status).map(|name| {
            let known = STATUSES.into_iter().find(|status| status.to_string() == name);
            known.ok_or_else(|| Problem::invalid("status", "Choose a status from the list."))
        });
        let agent =
            given(&self.agent).map(|agent| match &app.supervisor.agents_called(agent)[..] {
                [only] => only.agent.id.clone(),
                _ => agent.to_owned(),
            });
        Ok(JobFilter {
            owner: given(&self.owner).map(Into::into),
            status: status.transpose()?,
            bot_id: agent,
            project: given(&self.project).map(Into::into),
            before: cursor(&self.before)?,
            ..JobFilter::default()
        })
    }

    fn at(&self, before: &str) -> String {
        let Self { q, status, agent, project, owner, .. } = self;
        let filters = [
            ("q", q),
            ("status", status),
            ("agent", agent),
            ("project", project),
            ("owner", owner),
        ];
        let filters = filters.map(|(name, value)| (name, value.as_str()));
        href("/ui/jobs", filters.into_iter().chain([("before", before)]))
    }

    fn form(&self, app: &App) -> Markup {
        html! {
            form #filters.filters role="search" action="/ui/jobs" {
                label.wide {
                    "Search"
                    input type="search" name="q" value=(self.q) maxlength=(MAX_SEARCH_CHARS)
                        placeholder="Words, or a job’s id";
                }
                label {
                    "Status"
                    select name="status" {
                        option value="" { "Any" }
                        @for status in STATUSES {
                            option value=(status) selected[self.status == status.to_string()] {
                                (words::state(status, None))
                            }
                        }
                    }
                }
                label { "Agent" input name="agent" value=(self.agent) list="agents" placeholder="Any"; }
                label { "Project" input name="project" value=(self.project) placeholder="Any"; }
                label { "Owner" input name="owner" value=(self.owner) placeholder="Any"; }
                button { "Filter" }
                datalist #agents {
                    @for listed in app.supervisor.known_agents() { option value=(listed.agent.name) {} }
                }
            }
        }
    }
}

pub(super) fn table(jobs: &[JobSummary], app: &App) -> Markup {
    html! {
        table.jobs {
            thead { tr {
                th { "Job" } th { "Status" } th.figure { "Repairs" } th.figure { "Tokens" }
                th.figure { "Duration" } th.figure { "Created" }
            } }
            tbody {
                @for job in jobs {
                    tr id=(job.id) {
                        td {
                            a.title href=(job_path(&job.id)) { (words::headline(&job.title)) }
                            p.meta {
                                span { (app.supervisor.agent_name(&job.bot_id)) }
                                @if let Some(project) = &job.project { span { (project) } }
                                @if job.owner.as_str() != jobs_store::Owner::OPERATOR { span { (job.owner) } }
                                @if job.parent.is_some() { span { "child job" } }
                            }
                        }
                        td { (status(job.status, job.activity)) }
                        td.figure.minor { @if job.retry_count > 0 { (job.retry_count) } @else { "–" } }
                        td.figure.minor { (words::rounded(job.tokens)) }
                        td.figure.minor { (words::elapsed(job.created_at, job.completed_at)) }
                        td.figure { (when(job.created_at)) }
                    }
                }
            }
        }
    }
}
