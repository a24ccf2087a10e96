//! What the live suite checks of chats and jobs. Each scenario leaves no job running.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use monitor_core::Rule;
use serde_json::json;
use test_kit::model::Reply;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::model::{call, relay};
use super::{GATED_TOOL, Live, until};
use crate::job::Job;

/// Providers commonly refuse a longer tool name.
const MAX_TOOL_NAME: usize = 64;

pub(super) async fn a_chat_spawns_and_waits(live: &mut Live) -> Result<()> {
    let spawn =
        live.spawning(&live.model.task_answered("Forty-two 🙂"), json!({"mode": "monitor"}));
    let prompt = live.model.task(move |request| relay(request, "spawn_agent", &spawn));
    let job = job_in(&live.chat(&prompt).await?)?.expect("completed", &[])?;
    expect_answer(&job, "Forty-two 🙂")
}

pub(super) async fn a_chat_spawns_and_checks_later(live: &mut Live) -> Result<()> {
    let spawn = live.spawning(&live.model.task_answered("Later"), json!({"mode": "disconnect"}));
    let prompt = live.model.task(move |request| match request.tool_results()[..] {
        [started] if started.contains(r#""started""#) => {
            let job_id = job_in(started).unwrap_or_default().job_id;
            call(request, "check_job", &json!({ "job_id": job_id, "wait_seconds": 60 }))
        }
        _ => relay(request, "spawn_agent", &spawn),
    });
    expect_answer(&job_in(&live.chat(&prompt).await?)?.expect("completed", &[])?, "Later")
}

pub(super) async fn a_chat_calls_discovery(live: &mut Live) -> Result<()> {
    let prompt = live.model.task(|request| relay(request, "list_departments", &json!({})));
    let answer = live.chat(&prompt).await?;
    ensure!(answer.contains(super::DEPARTMENT), "the agent answered {answer}");
    Ok(())
}

pub(super) async fn a_chat_leaves_a_todo(live: &mut Live) -> Result<()> {
    let title = format!("Order lamp oil, {}", Uuid::new_v4());
    let todo = json!({ "title": title });
    let prompt = live.model.task(move |request| relay(request, "createTodoItem", &todo));
    let answer = live.chat(&prompt).await?;
    ensure!(answer.contains(&title), "the agent answered {answer}");
    Ok(())
}

pub(super) async fn a_job_is_offered_every_tool(live: &mut Live) -> Result<()> {
    let task = live.model.task(|request| Reply::text(request.tools.join(" ")));
    let job = live.spawn(&task, json!({})).await?.expect("completed", &[])?;
    let offered: Vec<_> = job.answer().split(' ').collect();
    for (server, client) in live.spawned_agents_servers() {
        for tool in client.list_tools().await? {
            let name = format!("{}_mcp_{server}", tool["name"].as_str().unwrap_or_default());
            ensure!(offered.contains(&name.as_str()), "{name} is not among {offered:?}");
            ensure!(name.len() <= MAX_TOOL_NAME, "{name} is too long");
        }
    }
    Ok(())
}

pub(super) async fn a_stall_is_restarted(live: &mut Live) -> Result<()> {
    let task = live.model.task(|request| match request.mentions("Previous attempt stalled") {
        true => Reply::text("Resumed"),
        false => Reply::text("Let me see").and_hang(),
    });
    let job = live.spawn(&task, json!({ "max_duration_seconds": 8 })).await?;
    expect_answer(&job.expect("completed", &[Rule::Stall])?, "Resumed")
}

pub(super) async fn a_skipped_tool_is_asked_for(live: &mut Live) -> Result<()> {
    let task = live.model.task(|request| match request.mentions("All done") {
        true => relay(request, "list_departments", &json!({})),
        false => Reply::text("All done"),
    });
    let job = live.spawn(&task, json!({ "required_tools": ["list_departments"] })).await?;
    let job = job.expect("completed", &[Rule::MissingTool])?;
    ensure!(job.tools_called.len() == 1, "the tools called are {:?}", job.tools_called);
    Ok(())
}

pub(super) async fn a_provider_error_is_retried(live: &mut Live) -> Result<()> {
    let has_failed = AtomicBool::new(false);
    let task = live.model.task(move |_| match has_failed.swap(true, Ordering::Relaxed) {
        true => Reply::text("Recovered"),
        false => Reply::text("Half of an").and_error("The model tripped"),
    });
    let job = live.spawn(&task, json!({})).await?;
    expect_answer(&job.expect("completed", &[Rule::Error])?, "Recovered")
}

pub(super) async fn a_loop_is_broken(live: &mut Live) -> Result<()> {
    let task = live.model.task(|request| match request.last_user_text() == request.task() {
        true => call(request, "list_departments", &json!({})).and_pause(Duration::from_millis(300)),
        false => Reply::text("Out of the loop"),
    });
    let job = live.spawn(&task, json!({})).await?;
    expect_answer(&job.expect("completed", &[Rule::Loop])?, "Out of the loop")
}

pub(super) async fn bad_credentials_fail_at_once(live: &mut Live) -> Result<()> {
    let task = live.model.task(|_| Reply::http_error(401, "Incorrect API key provided"));
    let job = live.spawn(&task, json!({})).await?.expect("failed", &[Rule::PermanentError])?;
    ensure!(job.retry_count == 0, "the job was retried");
    Ok(())
}

pub(super) async fn a_kill_starts_nothing_again(live: &mut Live) -> Result<()> {
    let killed = CancellationToken::new();
    let reply = Reply::text("Before, ").and_wait_for(&killed).and_text("and after");
    let task = live.model.task(move |_| reply.clone());
    let job = live.start(&task).await?;
    live.stack.kill_and_restart(async || Ok(())).await?;
    killed.cancel();

    let job = job.ended(&live.stack.operator()).await?.expect("completed", &[])?;
    ensure!(live.model.calls(&task) == 1 && job.retry_count == 0, "the agent ran again");
    expect_answer(&job, "Before, and after")
}

pub(super) async fn an_unseen_abort_is_told_from_an_unseen_finish(live: &mut Live) -> Result<()> {
    let killed = CancellationToken::new();
    let whole = Reply::text("Before, ").and_wait_for(&killed).and_text("and after");
    let finishing = live.start(&live.model.task(move |_| whole.clone())).await?;
    let task = live.model.task(|request| match request.tool_results().len() {
        _ if request.mentions("Previous attempt") => Reply::text("All of it"),
        0 => call(request, "list_departments", &json!({})),
        _ => Reply::text("Half of").and_hang(),
    });
    let cut = live.spawn(&task, json!({ "mode": "disconnect", "max_retries": 1 })).await?;

    let account = &live.service_account;
    let status_shows = async |job: &Job, text: &str| {
        let status = account.status(&job.conversation_id).await.ok()?;
        status.to_string().contains(text).then_some(())
    };
    until("half of the answer", async || status_shows(&cut, "Half of").await).await?;
    let end_both = async || {
        account.abort(&cut.conversation_id).await?;
        killed.cancel();
        until("the end", async || status_shows(&finishing, r#""active":false"#).await).await
    };
    live.stack.kill_and_restart(end_both).await?;

    let client = live.stack.operator();
    expect_answer(&finishing.ended(&client).await?.expect("completed", &[])?, "and after")?;
    expect_answer(
        &cut.ended(&client).await?.expect("completed", &[Rule::ForeignAbort])?,
        "All of it",
    )
}

/// The suite as a whole fails if this costs a violation.
pub(super) async fn a_model_that_is_not_offered_fails_at_once(live: &mut Live) -> Result<()> {
    let agent = live.person.create_agent("Forge live relic", "retired", &[]).await?;
    live.person.share(&agent, &live.service_account.id).await?;
    let spawn = json!({ "agent_id": agent.id, "task_prompt": "Go" });
    let client = live.stack.operator();
    let job =
        until("the agent", async || Job::call(&client, "spawn_agent", spawn.clone()).await.ok());
    let job = job.await;
    live.person.delete(&agent).await?;
    let job = job?.expect("failed", &[Rule::PermanentError])?;
    ensure!(job.error.as_ref().is_some_and(|error| error.contains("`retired`")), "{job:#?}");
    Ok(())
}

pub(super) async fn an_abort_stops_only_its_own_run(live: &mut Live) -> Result<()> {
    let aborted = CancellationToken::new();
    let reply = Reply::text("Still ").and_wait_for(&aborted).and_text("here");
    let bystander = live.start(&live.model.task(move |_| reply.clone())).await?;
    let job = live.start(&live.model.task(|_| Reply::text("On and on").and_hang())).await?;

    abort(live, &job).await?;
    aborted.cancel();
    let bystander = bystander.ended(&live.stack.operator()).await?;
    expect_answer(&bystander.expect("completed", &[])?, "Still here")
}

pub(super) async fn an_abort_ends_a_waiting_parent_and_its_child(live: &mut Live) -> Result<()> {
    let child_task = live.model.task(|_| Reply::hang());
    let spawn = live.spawning(&child_task, json!({ "mode": "monitor" }));
    let task = live.model.task(move |request| relay(request, "spawn_agent", &spawn));
    let parent = live.start(&task).await?;
    live.reached_the_model(&child_task).await?;

    let parent = abort(live, &parent).await?;
    let child = parent.children.first().context("the parent has no child")?;
    expect_aborted(live, child.ended(&live.stack.operator()).await?).await.map(drop)
}

pub(super) async fn a_conversation_is_continued(live: &mut Live) -> Result<()> {
    let task = live.model.task(|request| match request.mentions("The word is heron") {
        true => Reply::text("I said heron"),
        false => Reply::text("The word is heron"),
    });
    let first = live.spawn(&task, json!({})).await?.expect("completed", &[])?;
    let terms = json!({ "conversation_id": first.conversation_id });
    let second = live.spawn("What did you say?", terms).await?;
    expect_answer(&second.expect("completed", &[])?, "I said heron")
}

pub(super) async fn a_message_reaches_a_running_job(live: &mut Live) -> Result<()> {
    let sent = CancellationToken::new();
    let gate = sent.clone();
    let task = live.model.task(move |request| match request.offered("list_departments") {
        _ if request.mentions("Use metres") => Reply::text("In metres"),
        Some(tool) if request.tool_results().is_empty() => {
            Reply::text("Measuring. ").and_wait_for(&gate).and_call(tool, "{}")
        }
        _ => Reply::text("In feet"),
    });
    let (job, client) = (live.start(&task).await?, live.stack.operator());
    let message = json!({ "job_id": job.job_id, "message": "Use metres" });
    let posted = client.call("message_job", message).await?;
    sent.cancel();

    let (delivery, calls) = if live.can_steer { ("steered", 2) } else { ("next_turn", 3) };
    ensure!(posted["delivery"] == delivery, "the reply is {posted}");
    expect_answer(&job.ended(&client).await?.expect("completed", &[])?, "In metres")?;
    ensure!(live.model.calls(&task) == calls, "{} model calls", live.model.calls(&task));
    Ok(())
}

pub(super) async fn a_message_that_comes_too_late_to_steer_is_not_lost(
    live: &mut Live,
) -> Result<()> {
    let sent = CancellationToken::new();
    let gate = sent.clone();
    let task = live.model.task(move |request| match request.mentions("Use metres") {
        true => Reply::text("In metres"),
        false => Reply::text("In ").and_wait_for(&gate).and_text("feet"),
    });
    let (job, client) = (live.start(&task).await?, live.stack.operator());
    client.call("message_job", json!({ "job_id": job.job_id, "message": "Use metres" })).await?;
    sent.cancel();
    expect_answer(&job.ended(&client).await?.expect("completed", &[])?, "In metres")
}

pub(super) async fn an_operator_answers_approvals(live: &mut Live) -> Result<()> {
    let client = live.stack.operator();
    for (approval, output) in [("approve", r#""skills""#), ("reject", "Blocked")] {
        let job = paused_job(live).await?;
        client.call("message_job", json!({ "job_id": job.job_id, "approval": approval })).await?;
        expect_answer(&job.ended(&client).await?.expect("completed", &[])?, output)?;
    }
    Ok(())
}

pub(super) async fn a_paused_job_is_aborted(live: &mut Live) -> Result<()> {
    abort(live, &paused_job(live).await?).await.map(drop)
}

pub(super) async fn a_parent_is_woken_by_three_children(live: &mut Live) -> Result<()> {
    const RESULTS: [&str; 3] = ["Result one", "Result two", "Result three"];
    let spawns = RESULTS.map(|result| {
        live.spawning(&live.model.task_answered(result), json!({ "mode": "disconnect" }))
    });
    let task = live.model.task(move |request| match request.offered("spawn_agent") {
        _ if RESULTS.iter().all(|result| request.mentions(result)) => {
            Reply::text("I have all three")
        }
        Some(tool) if request.messages.iter().all(|message| message.calls.is_empty()) => {
            spawns.iter().fold(Reply::default(), |reply, spawn| reply.and_call(tool, spawn))
        }
        _ => Reply::text("I will wait"),
    });
    let job = live.spawn(&task, json!({})).await?.expect("completed", &[])?;
    let completed = job.children.iter().filter(|child| child.status == "completed").count();
    ensure!(completed == 3 && job.retry_count == 0, "the tree is {job:#?}");
    expect_answer(&job, "I have all three")
}

/// Stock LibreChat has two slots, so one of the waits has to give way.
pub(super) async fn a_chain_of_three_waits_finishes(live: &mut Live) -> Result<()> {
    let top = (0..2).fold(live.model.task_answered("From the bottom"), |child, _| {
        let spawn = live.spawning(&child, json!({ "mode": "monitor" }));
        live.model.task(move |request| match request.messages.len() {
            _ if request.mentions("From the bottom") => Reply::text("From the bottom"),
            ..=2 => call(request, "spawn_agent", &spawn),
            _ => Reply::text("I will wait"),
        })
    });
    expect_answer(&live.spawn(&top, json!({})).await?.expect("completed", &[])?, "From the bottom")
}

pub(super) async fn twenty_five_jobs_at_once_finish(live: &mut Live) -> Result<()> {
    let jobs = (1..=25).map(async |number| {
        let answer = format!("I am number {number}.");
        let task = live.model.task_answered(&answer);
        expect_answer(&live.spawn(&task, json!({})).await?.expect("completed", &[])?, &answer)?;
        ensure!(live.model.calls(&task) == 1, "job {number} ran more than once");
        Ok(())
    });
    try_join_all(jobs).await.map(drop)
}

async fn paused_job(live: &Live) -> Result<Job> {
    let task = live.model.task(|request| relay(request, GATED_TOOL, &json!({})));
    let reference = json!({ "job_id": live.start(&task).await?.job_id });
    until("the job to wait for a person", async || {
        let job = Job::call(&live.stack.operator(), "check_job", reference.clone()).await.ok()?;
        (job.activity.as_deref() == Some("waiting_for_person")).then_some(job)
    })
    .await
}

async fn abort(live: &Live, job: &Job) -> Result<Job> {
    let reference = json!({ "job_id": job.job_id });
    expect_aborted(live, Job::call(&live.stack.operator(), "abort_job", reference).await?).await
}

/// Asks LibreChat as well as Forge.
async fn expect_aborted(live: &Live, job: Job) -> Result<Job> {
    let status = live.service_account.status(&job.conversation_id).await?;
    ensure!(status["active"] == false, "LibreChat still says {status}");
    job.expect("aborted", &[])
}

fn job_in(answer: &str) -> Result<Job> {
    serde_json::from_str(answer).with_context(|| format!("the agent said {answer}"))
}

fn expect_answer(job: &Job, text: &str) -> Result<()> {
    ensure!(job.answer().contains(text), "expected {text:?} in the answer of {job:#?}");
    Ok(())
}
