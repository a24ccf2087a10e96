//! What the live suite checks of schedules.

use std::fs;

use anyhow::{Result, ensure};
use monitor_core::Rule;
use serde_json::json;
use test_kit::model::Reply;
use uuid::Uuid;

use super::model::relay;
use super::{DEPARTMENT, Live, TODO_FILE, until};
use crate::job::Job;

const FOLDER: &str = "Forge/Configs/Schedules";

pub(super) async fn a_schedule_runs_an_agent(live: &mut Live) -> Result<()> {
    let task = live.model.task(|request| relay(request, "list_departments", &json!({})));
    let (job, _) = first_job(live, &task).await?;
    let job = job.expect("completed", &[])?;
    ensure!(job.answer().contains(DEPARTMENT), "the agent answered {}", job.answer());
    Ok(())
}

pub(super) async fn a_schedule_that_cannot_finish_reaches_a_person(live: &mut Live) -> Result<()> {
    let (job, project) =
        first_job(live, &live.model.task(|_| Reply::text("Done, trust me"))).await?;
    let job = job.expect("failed", &[Rule::MissingTool, Rule::MissingTool, Rule::RetriesSpent])?;
    ensure!(job.todo.is_some(), "the job has no todo");
    until("the webhook", async || live.webhook.was_told(&job.job_id).then_some(())).await?;
    until("the line in the todo file", async || {
        let file = fs::read_to_string(live.repo.path().join(TODO_FILE)).ok()?;
        file.lines().find(|line| line.starts_with("- [ ] 🚫") && line.contains(&project)).map(drop)
    })
    .await
}

/// Schedules `task` until it has made a job. Returns that job, ended, and its project.
async fn first_job(live: &Live, task: &str) -> Result<(Job, String)> {
    let (client, project) = (live.stack.operator(), Uuid::new_v4().simple().to_string());
    let folder = live.repo.path().join(FOLDER);
    let file = folder.join(format!("{project}.md"));
    let schedule = format!(
        "---
cron: '*/5 * * * * *'
bot: {}
project: '{project}'
required_tools: [list_departments]
max_retries: 1
---
{task}",
        live.worker.id
    );
    fs::create_dir_all(folder)?;
    fs::write(&file, schedule)?;
    let job = until("the schedule's job", async || {
        let mut listing = client.call("list_jobs", json!({ "project": project })).await.ok()?;
        serde_json::from_value::<Job>(listing["jobs"].get_mut(0)?.take()).ok()
    });
    let job = job.await;
    fs::remove_file(file)?;
    Ok((job?.ended(&client).await?, project))
}
