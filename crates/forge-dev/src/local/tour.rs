//! Five jobs that show what Forge does. Only the agents are scripted: the calls, the services and
//! the kill are real, and each outcome is read from Forge's answer and checked.

use anyhow::{Context, Result, ensure};
use monitor_core::{Action, Intervention, Rule};
use serde_json::{Value, json};
use test_kit::librechat::{Run, ScriptedLibreChat};
use test_kit::{McpClient, eventually};
use tokio_util::sync::CancellationToken;

use crate::job::Job;
use crate::stack::{Stack, Variables, variables};

pub(super) struct Tour {
    librechat: ScriptedLibreChat,
    /// Holds the migrator in mid-run until Forge has been killed.
    killed: CancellationToken,
}

impl Tour {
    pub(super) async fn new() -> Result<Self> {
        let librechat = ScriptedLibreChat::start().await?;
        Ok(Self { librechat, killed: CancellationToken::new() })
    }

    pub(super) fn variables(&self) -> Variables {
        let mut settings = variables(self.librechat.env());
        settings.extend(variables([("LIBRECHAT_STARTS_PER_MINUTE", "0")]));
        settings.extend(std::env::var_os("RUST_LOG").map(|filter| ("RUST_LOG".into(), filter)));
        settings
    }

    pub(super) async fn give(&self, stack: &mut Stack) -> Result<()> {
        println!("\nA tour of Forge\n");
        println!("No LibreChat or model is set, so these agents are SCRIPTED, on a stand-in for");
        println!("LibreChat. Forge itself is real: each job is an MCP call of spawn_agent.\n");
        let client = stack.operator();
        self.finishes(&client).await?;
        self.stalls(&client).await?;
        self.skips_a_tool(&client).await?;
        self.survives_a_kill(stack).await?;
        self.ends_in_a_todo(&client).await
    }

    async fn finishes(&self, client: &McpClient) -> Result<()> {
        println!("1. An agent does its work");
        let agent = self.librechat.agent("Writer", async |run: Run| {
            run.say("The release notes are written.");
        });
        let job = spawn(client, &agent, "Write the release notes", json!({})).await?;
        show(&job.expect("completed", &[])?);
        Ok(())
    }

    async fn stalls(&self, client: &McpClient) -> Result<()> {
        println!("2. An agent goes silent");
        let agent = self.librechat.agent("Researcher", async |run: Run| {
            if !run.prompt().starts_with("Previous attempt stalled") {
                run.use_tool("search", r#"{"query":"prices"}"#, "3 pages");
                run.hang().await;
            }
            run.say("I picked up after the search. The prices are compared.");
        });
        let terms = json!({ "max_duration_seconds": 2 });
        let job = spawn(client, &agent, "Compare the vendors' prices", terms).await?;
        show(&job.expect("completed", &[Rule::Stall])?);
        Ok(())
    }

    async fn skips_a_tool(&self, client: &McpClient) -> Result<()> {
        println!("3. An agent says it is done, but has skipped a required tool");
        let agent = self.librechat.agent("Publisher", async |run: Run| {
            if run.prompt().starts_with("You must call publish") {
                run.use_tool("publish", "{}", "published");
                run.say("Now the post is published.");
            } else {
                run.say("All done!");
            }
        });
        let terms = json!({ "required_tools": ["publish"] });
        let job = spawn(client, &agent, "Publish the post", terms).await?;
        show(&job.expect("completed", &[Rule::MissingTool])?);
        Ok(())
    }

    async fn survives_a_kill(&self, stack: &mut Stack) -> Result<()> {
        println!("4. Forge is killed while an agent works");
        let killed = self.killed.clone();
        let agent = self.librechat.agent("Migrator", move |run: Run| {
            let killed = killed.clone();
            async move {
                killed.cancelled().await;
                run.say("All 12 tables are migrated.");
            }
        });
        let runs = || self.librechat.record().runs_of(&agent).len();
        let (client, terms) = (stack.operator(), json!({ "mode": "disconnect" }));
        let job = spawn(&client, &agent, "Migrate the database", terms).await?;
        eventually("the agent to start", async || (runs() > 0).then_some(())).await;

        stack.kill_and_restart(async || Ok(())).await?;
        self.killed.cancel();
        let job = job.ended(&stack.operator()).await?.expect("completed", &[])?;
        ensure!(runs() == 1, "the agent was started {} times", runs());
        line("kill -9", "Forge came back and took up the watch; the agent was started only once");
        show(&job);
        Ok(())
    }

    async fn ends_in_a_todo(&self, client: &McpClient) -> Result<()> {
        println!("5. An agent cannot finish");
        let agent = self.librechat.agent("Deployer", async |run: Run| {
            run.use_tool("deploy", "{}", "Error: the certificate has expired");
            run.say("Deployed!");
        });
        let terms = json!({
            "required_tools": ["deploy"],
            "max_retries": 1,
            "project": "Website",
            "phase": "Launch",
        });
        let job = spawn(client, &agent, "Deploy the website", terms).await?;
        let job =
            job.expect("failed", &[Rule::MissingTool, Rule::MissingTool, Rule::RetriesSpent])?;
        job.todo.as_ref().context("the failed job has no todo")?;
        show(&job);
        Ok(())
    }
}

async fn spawn(client: &McpClient, agent: &str, task: &str, mut terms: Value) -> Result<Job> {
    line("task", task);
    (terms["agent_id"], terms["task_prompt"], terms["title"]) =
        (agent.into(), task.into(), task.into());
    Job::call(client, "spawn_agent", terms).await
}

fn show(job: &Job) {
    for Intervention { rule, threshold, seen, action } in &job.interventions {
        if *rule != Rule::RetriesSpent {
            line("seen", seen);
        }
        match (rule, action) {
            (Rule::RetriesSpent, _) => line("Forge", &format!("gave up at {threshold}")),
            (_, Action::Fail) => {}
            _ => line("Forge", &action.to_string()),
        }
    }
    match &job.todo {
        Some(todo) => line("todo", &todo.title),
        None => line(&job.status, job.answer()),
    }
    println!();
}

fn line(label: &str, text: &str) {
    println!("   {label:<11}{text}");
}
