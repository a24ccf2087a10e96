//! Joins the built-in runtime to the supervisor: the tools that bots may list, and whom they may reach.

use std::time::Duration;

use agent_tools::{Tool, Toolbox};
use bot_engine::ToolContext;
use forge_repo::discovery_tools;
use jobs_store::{JobId, ResultPage};
use monitor_core::{Fault, FaultKind};
use supervisor::tools::todo_tools;
use supervisor::{Caller, Error, Supervisor};

use crate::App;

const DISCOVERY_PREFIX: &str = "forge-discovery__";
/// No MCP client gives up on a call here. A bot that has waited this long is woken instead.
const MAX_WAIT: Duration = Duration::from_secs(24 * 3600);

impl App {
    pub fn require_model(&self) -> Result<(), Error> {
        let cure = "This needs a model. Start the orchestrator with OPENAI_BASE_URL, \
                    OPENAI_API_KEY and FORGE_MODEL set.";
        if self.has_model { Ok(()) } else { Err(Error::Unavailable(cure.into())) }
    }
}

pub(crate) fn equip(app: &App) {
    let supervisor = app.supervisor.clone();
    app.engine.equip(toolbox(app), move |job, agent| may_reach(supervisor.clone(), job, agent));
}

fn toolbox(app: &App) -> Toolbox<ToolContext> {
    let App { supervisor, repo, .. } = app;
    let supervised = todo_tools(supervisor);
    let supervised = supervised.iter().map(|tool| as_the_job(tool.clone(), supervisor));
    let discovery = repo.as_ref().map(discovery_tools).unwrap_or_default();
    Toolbox::new(supervised).merge(&discovery.prefixed(DISCOVERY_PREFIX))
}

/// Each call has the rights of the job's owner, and what it spawns is the job's child.
fn as_the_job(tool: Tool<Caller>, supervisor: &Supervisor) -> Tool<ToolContext> {
    let supervisor = supervisor.clone();
    tool.wrap(move |tool, context: ToolContext, arguments| {
        let supervisor = supervisor.clone();
        async move { tool.call(caller_for(&supervisor, context.job_id).await?, arguments).await }
    })
}

async fn caller_for(supervisor: &Supervisor, job: JobId) -> Result<Caller, Error> {
    let job = supervisor.find(&Caller::operator(), job.as_str(), ResultPage::NONE).await?;
    Ok(Caller { max_wait: MAX_WAIT, ..supervisor.caller(job.owner, Some(job.id)) })
}

async fn may_reach(supervisor: Supervisor, job: JobId, agent: String) -> Result<(), Fault> {
    let resolved = async {
        supervisor.resolve_agent(&caller_for(&supervisor, job).await?, &agent, "bot_id").await
    };
    match resolved.await {
        Ok(_) => Ok(()),
        Err(Error::Unavailable(why)) => {
            Err(Fault::new(FaultKind::Unavailable { retry_after: None }, why))
        }
        Err(refusal) => Err(Fault::new(FaultKind::Permanent, refusal.to_string())),
    }
}
