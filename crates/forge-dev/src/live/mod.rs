//! The live suite: Forge against a real LibreChat, through the shipped YAML. Only the model is
//! scripted. `docs/librechat.md` says how to run it.

mod account;
mod model;
mod scenarios;
mod schedules;
mod webhook;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use reqwest::Url;
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
use service_kit::{CancellationToken, ListenSettings};
use tempfile::TempDir;
use test_kit::model::MODEL_NAME;
use test_kit::{McpClient, PATIENCE};

use self::account::{Account, Agent};
use self::model::Model;
use self::webhook::Webhook;
use crate::job::Job;
use crate::stack::{Plan, Ports, Stack, local_host, variables};
use crate::{ServiceName, librechat_yaml, logs};

/// Kept, so that a run knows the logins and starts of the one before, and stays within the limits.
const POSTGRES: &str = ".forge/live";
/// The scripted model's name among LibreChat's endpoints.
const ENDPOINT: &str = "Scripted";
/// The tool for which LibreChat asks a person's approval.
const GATED_TOOL: &str = "list_skills";
const DEPARTMENT: &str = "Lighthouses";
const TODO_FILE: &str = "Todo.md";
const POLL: Duration = Duration::from_millis(250);

/// The entries of the shipped YAML that an agent which Forge runs is given.
const SPAWNED_AGENTS_SERVERS: [(&str, ServiceName, &str); 3] = [
    ("forge-spawned", ServiceName::Spawn, "/mcp"),
    ("forge-spawned-todos", ServiceName::Spawn, "/mcp/todos"),
    ("forge-discovery", ServiceName::Discovery, "/mcp"),
];

type Scenario = fn(&mut Live) -> LocalBoxFuture<'_, Result<()>>;

macro_rules! named {
    ($($module:ident::$name:ident),* $(,)?) => {
        &[$((stringify!($name), |live| $module::$name(live).boxed_local())),*]
    };
}

const SCENARIOS: &[(&str, Scenario)] = named![
    scenarios::a_chat_spawns_and_waits,
    scenarios::a_chat_spawns_and_checks_later,
    scenarios::a_chat_calls_discovery,
    scenarios::a_chat_leaves_a_todo,
    scenarios::a_job_is_offered_every_tool,
    scenarios::a_stall_is_restarted,
    scenarios::a_skipped_tool_is_asked_for,
    scenarios::a_provider_error_is_retried,
    scenarios::a_loop_is_broken,
    scenarios::bad_credentials_fail_at_once,
    scenarios::a_kill_starts_nothing_again,
    scenarios::an_unseen_abort_is_told_from_an_unseen_finish,
    scenarios::a_model_that_is_not_offered_fails_at_once,
    scenarios::an_abort_stops_only_its_own_run,
    scenarios::an_abort_ends_a_waiting_parent_and_its_child,
    scenarios::a_conversation_is_continued,
    scenarios::a_message_reaches_a_running_job,
    scenarios::a_message_that_comes_too_late_to_steer_is_not_lost,
    scenarios::a_parent_is_woken_by_three_children,
    scenarios::a_chain_of_three_waits_finishes,
    schedules::a_schedule_runs_an_agent,
    schedules::a_schedule_that_cannot_finish_reaches_a_person,
    scenarios::twenty_five_jobs_at_once_finish,
];
const SCENARIOS_SINCE_0_8_8: &[(&str, Scenario)] =
    named![scenarios::an_operator_answers_approvals, scenarios::a_paused_job_is_aborted];

#[derive(Debug, clap::Args)]
pub(crate) struct Settings {
    /// Run only the scenarios whose name holds this text
    filter: Option<String>,

    /// Print the librechat.yaml that the suite needs, and do nothing else
    #[arg(long)]
    print_yaml: bool,

    /// The loopback port of the scripted model
    #[arg(long, env = "LIVE_MODEL_PORT", default_value_t = 8079)]
    model_port: u16,

    /// LibreChat's violation log, data/logs.json, which must not change during the run
    #[arg(long, env = "LIVE_VIOLATION_LOG")]
    violation_log: Option<PathBuf>,

    #[command(flatten)]
    listen: ListenSettings,

    /// The LibreChat to test against
    #[arg(long, env = "LIBRECHAT_URL", required_unless_present = "print_yaml")]
    librechat_url: Option<Url>,

    /// The email of Forge's account
    #[arg(long, env = "LIBRECHAT_EMAIL", required_unless_present = "print_yaml")]
    librechat_email: Option<String>,

    /// Its password
    #[arg(long, env = "LIBRECHAT_PASSWORD", hide_env_values = true)]
    #[arg(required_unless_present = "print_yaml")]
    librechat_password: Option<SecretString>,

    /// The email of a second account, which plays the person. Stock LibreChat lets only an
    /// administrator share agents
    #[arg(long, env = "LIVE_PERSON_EMAIL", required_unless_present = "print_yaml")]
    person_email: Option<String>,

    /// Its password
    #[arg(long, env = "LIVE_PERSON_PASSWORD", hide_env_values = true)]
    #[arg(required_unless_present = "print_yaml")]
    person_password: Option<SecretString>,
}

/// What the scenarios work with.
struct Live {
    stack: Stack,
    model: Model,
    person: Account,
    service_account: Account,
    /// The agent that the person chats with.
    assistant: Agent,
    /// The agent that Forge runs.
    worker: Agent,
    can_steer: bool,
    repo: TempDir,
    webhook: Webhook,
}

pub(crate) async fn run(settings: Settings, stop: CancellationToken) -> Result<()> {
    if settings.print_yaml {
        print!("{}", yaml(&settings)?);
        return Ok(());
    }
    // LibreChat makes the file at the first violation.
    let violations = || settings.violation_log.as_ref().and_then(|file| fs::read(file).ok());
    let violations_before = violations();
    let mut live = Box::pin(Live::open(&settings)).await?;
    let filter = settings.filter.as_deref().unwrap_or_default();
    let outcome = stop.run_until_cancelled(live.run_scenarios(filter)).await;
    live.close().await?;
    outcome.context("the suite was interrupted")??;
    ensure!(violations() == violations_before, "LibreChat has logged a violation");
    Ok(())
}

fn yaml(Settings { listen, model_port, .. }: &Settings) -> Result<String> {
    let forge = librechat_yaml::render(&local_host(listen), Ports::of(listen)?);
    Ok(format!(
        "version: 1.3.13
endpoints:
  custom:
    - name: {ENDPOINT}
      apiKey: scripted
      baseURL: http://127.0.0.1:{model_port}/v1
      models:
        default: [{MODEL_NAME}]
      titleConvo: false
  agents:
    toolApproval:
      enabled: true
      mode: bypass
      ask: ['{GATED_TOOL}_mcp_*']

{forge}"
    ))
}

impl Live {
    async fn open(settings: &Settings) -> Result<Self> {
        let Settings {
            librechat_url: Some(url),
            librechat_email: Some(email),
            librechat_password: Some(password),
            person_email: Some(person_email),
            person_password: Some(person_password),
            listen,
            ..
        } = settings
        else {
            bail!("an account's setting is missing; see --help");
        };
        let model = Model::start(settings.model_port).await?;
        let repo = tempfile::tempdir()?;
        fs::create_dir(repo.path().join(DEPARTMENT))?;
        fs::write(repo.path().join(DEPARTMENT).join("README.md"), "Keeps the lamps lit.")?;

        let service_account = Account::log_in(url, email, password).await?;
        let person = Account::log_in(url, person_email, person_password).await?;
        let servers = SPAWNED_AGENTS_SERVERS.map(|(key, ..)| key);
        let worker = person.create_agent("Forge live worker", MODEL_NAME, &servers).await?;
        person.share(&worker, &service_account.id).await?;
        let servers = ["forge", "forge-todos", "forge-discovery"];
        let assistant = person.create_agent("Forge live assistant", MODEL_NAME, &servers).await?;

        let webhook = Webhook::start().await?;
        let variables = variables([
            ("LIBRECHAT_URL", url.as_str()),
            ("LIBRECHAT_EMAIL", email),
            ("LIBRECHAT_PASSWORD", password.expose_secret()),
            ("FORGE_USER_AGENTS", &worker.id),
            ("FORGE_REPO", &repo.path().to_string_lossy()),
            ("FORGE_TODO_FILE", TODO_FILE),
            ("FORGE_WEBHOOK_URL", webhook.url()),
        ]);
        let (ports, postgres) = (Ports::of(listen)?, Path::new(POSTGRES));
        let stack = Stack::start(Plan { listen, ports, postgres, repo: repo.path(), variables });
        let (stack, can_steer) = (stack.await?, person.can_steer().await?);
        Ok(Self {
            stack,
            model,
            person,
            service_account,
            assistant,
            worker,
            can_steer,
            repo,
            webhook,
        })
    }

    async fn run_scenarios(&mut self, filter: &str) -> Result<()> {
        let newer = if self.can_steer { SCENARIOS_SINCE_0_8_8 } else { &[] };
        let chosen = newer.iter().chain(SCENARIOS).filter(|(name, _)| name.contains(filter));
        let (mut passed, mut failed) = (0, 0);
        for (name, scenario) in chosen {
            let started = Instant::now();
            let outcome = scenario(self).await;
            match outcome.and(self.show_warnings()) {
                Ok(()) => {
                    passed += 1;
                    println!("ok      {name} ({:.1?})", started.elapsed());
                }
                Err(error) => {
                    failed += 1;
                    println!("FAILED  {name}: {error:#}");
                }
            }
        }
        println!("\n{passed} passed, {failed} failed");
        ensure!(passed > 0 && failed == 0, "the live suite did not pass");
        Ok(())
    }

    /// Fails if LibreChat has refused a start since the last call, since that is a violation.
    fn show_warnings(&mut self) -> Result<()> {
        let log: String = self.stack.services().map(|(_, it)| it.new_log_lines()).collect();
        logs::readable(&log).for_each(|line| println!("        {line}"));
        ensure!(!log.contains(r#""violations":"#), "LibreChat refused a start");
        Ok(())
    }

    async fn close(self) -> Result<()> {
        self.stack.stop().await;
        self.person.delete(&self.assistant).await?;
        self.person.delete(&self.worker).await
    }

    /// The arguments of `spawn_agent` that give `task` to the worker.
    fn spawning(&self, task: &str, mut terms: Value) -> Value {
        (terms["agent_id"], terms["task_prompt"]) = (self.worker.id.as_str().into(), task.into());
        terms
    }

    async fn spawn(&self, task: &str, terms: Value) -> Result<Job> {
        Job::call(&self.stack.operator(), "spawn_agent", self.spawning(task, terms)).await
    }

    /// Spawns a job, and waits only until its run has reached the model.
    async fn start(&self, task: &str) -> Result<Job> {
        let job = self.spawn(task, json!({ "mode": "disconnect" })).await?;
        self.reached_the_model(task).await?;
        Ok(job)
    }

    async fn reached_the_model(&self, task: &str) -> Result<()> {
        until("the run to begin", async || (self.model.calls(task) > 0).then_some(())).await
    }

    async fn chat(&self, prompt: &str) -> Result<String> {
        self.person.chat(&self.assistant, prompt).await
    }

    fn spawned_agents_servers(&self) -> impl Iterator<Item = (&str, McpClient)> {
        let servers = SPAWNED_AGENTS_SERVERS.into_iter();
        servers.map(|(key, service, path)| (key, self.stack.client(service, path)))
    }
}

/// Unlike `test_kit::eventually`, it is gentle on a real server, and one miss ends one scenario.
async fn until<T>(what: &str, mut check: impl AsyncFnMut() -> Option<T>) -> Result<T> {
    let found = tokio::time::timeout(2 * PATIENCE, async {
        loop {
            match check().await {
                Some(found) => return found,
                None => tokio::time::sleep(POLL).await,
            }
        }
    });
    found.await.with_context(|| format!("waited in vain for {what}"))
}
