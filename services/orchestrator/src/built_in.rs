//! Joins the built-in runtime to the supervisor: the tools that bots may list, and whom they may reach.

use std::time::Duration;

use agent_tools::{Tool, ToolError, Toolbox};
use bot_engine::ToolContext;
use bot_engine::tools::{BotTools, Compaction, ToolSettings, ToolSettingsError};
use forge_repo::Repo;
use jobs_store::{Job, JobId};
use monitor_core::{Fault, FaultKind};
use supervisor::tools::{agent_job_tools, todo_tools};
use supervisor::{Caller, Error, SpawnRequest, Supervisor};

use crate::App;

/// No MCP client gives up on a call here. A bot that has waited this long is woken instead.
const MAX_WAIT: Duration = Duration::from_secs(24 * 3600);
const SYNC_PAUSE: Duration = Duration::from_secs(1);

impl App {
    pub(crate) fn require_model(&self) -> Result<(), Error> {
        let cure = "This needs a model. Start the orchestrator with OPENAI_BASE_URL, \
                    OPENAI_API_KEY and FORGE_MODEL set.";
        if self.has_model { Ok(()) } else { Err(Error::Unavailable(cure.into())) }
    }

    /// The agent that has a job's conversation now, after routing and hand-offs.
    pub(crate) async fn holder_of(&self, job: &Job) -> Result<String, Error> {
        let holder = self.supervisor.store().conversation_bot(job.conversation_id).await?;
        Ok(holder.unwrap_or_else(|| job.bot_id.clone()))
    }
}

/// Gives the engine its tools, and more whenever an outside server that was down answers.
pub(crate) async fn equip(app: &App, settings: &ToolSettings) -> Result<(), ToolSettingsError> {
    let App { supervisor, repo, knowledge, .. } = app;
    let compactor = supervisor.clone();
    let compact = move |compaction| compact(compactor.clone(), compaction);
    let mut tools =
        BotTools::new(settings, knowledge, supervisor.store(), repo.as_ref(), compact).await?;

    let (engine, own, judge) = (app.engine.clone(), supervised_tools(app), supervisor.clone());
    let hand_over = move |tools: &BotTools| {
        let judge = judge.clone();
        let may_reach = move |job, agent| may_reach(judge.clone(), job, agent);
        engine.equip(own.merge(&tools.toolbox()), may_reach);
    };
    hand_over(&tools);
    supervisor.spawn_loop(async move {
        loop {
            tools.grown().await;
            hand_over(&tools);
        }
    });
    Ok(())
}

/// Each call has the rights of the job's owner, and what it spawns is the job's child.
fn supervised_tools(App { supervisor, repo, .. }: &App) -> Toolbox<ToolContext> {
    let spawning = agent_job_tools(supervisor);
    let spawning = spawning.iter().cloned().map(|tool| match repo {
        Some(repo) => syncing(tool, repo.clone()),
        None => tool,
    });
    let as_the_job = |tool: Tool<Caller>| {
        let supervisor = supervisor.clone();
        tool.wrap(move |tool, ToolContext { job_id, .. }, arguments| {
            let supervisor = supervisor.clone();
            async move { tool.call(caller_for(&supervisor, job_id).await?, arguments).await }
        })
    };
    spawning.chain(todo_tools(supervisor).iter().cloned()).map(as_the_job).collect()
}

/// A job may have run on another replica, so its result is held back until its writes can be read.
fn syncing(tool: Tool<Caller>, repo: Repo) -> Tool<Caller> {
    tool.wrap(move |tool, caller, arguments| {
        let repo = repo.clone();
        async move {
            let job = tool.call(caller, arguments).await?;
            while job["status"] != "running" && repo.sync().await.stale().is_some() {
                tokio::time::sleep(SYNC_PAUSE).await;
            }
            Ok(job)
        }
    })
}

async fn caller_for(supervisor: &Supervisor, job: JobId) -> Result<Caller, Error> {
    let owner = supervisor.store().job_owner(&job).await?;
    let owner = owner.ok_or_else(|| Error::NotFound("Your job no longer exists.".into()))?;
    Ok(Caller { max_wait: MAX_WAIT, ..supervisor.caller(owner, Some(job)) })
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

async fn compact(supervisor: Supervisor, compaction: Compaction) -> Result<JobId, ToolError> {
    let request = SpawnRequest {
        agent: compaction.agent.into(),
        task: compaction.task.into(),
        idempotency_key: Some(compaction.idempotency_key),
        ..SpawnRequest::default()
    };
    Ok(supervisor.spawn(&supervisor.caller(compaction.owner, None), request).await?.job_id)
}
