//! `cargo run`: the stack on the runtimes that the settings name, or the tour if they name none.

mod tour;

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};
use serde_json::json;
use service_kit::{CancellationToken, ListenSettings};

use self::tour::Tour;
use crate::stack::{Plan, Ports, Stack, Variables, local_host, variables};
use crate::{ServiceName, librechat_yaml, logs};

const POSTGRES: &str = ".forge/postgres";
/// Apart, so that the tour's jobs and logins never count against a real runtime's limits.
const TOUR_POSTGRES: &str = ".forge/tour";
const REPO: &str = ".forge/repo";
const LOG_POLL: Duration = Duration::from_millis(250);

#[derive(Debug, clap::Args)]
pub(crate) struct Settings {
    #[command(flatten)]
    listen: ListenSettings,

    /// This machine's name in the printed YAML, such as host.docker.internal [default: HOST]
    #[arg(long, env = "FORGE_YAML_HOST")]
    yaml_host: Option<String>,
}

pub(crate) async fn run(settings: Settings, stop: CancellationToken) -> Result<()> {
    let Some(opened) = stop.run_until_cancelled(Box::pin(open(&settings))).await else {
        return Ok(());
    };
    let (mut stack, _tour) = opened?;
    let served = stop.run_until_cancelled(serve(&mut stack)).await;
    stack.stop().await;
    served.unwrap_or(Ok(()))
}

async fn open(Settings { listen, yaml_host }: &Settings) -> Result<(Stack, Option<Tour>)> {
    let (ports, repo) = (Ports::of(listen)?, Path::new(REPO));
    // Only once, so that a schedule that was deleted stays deleted.
    if !repo.exists() {
        orchestrator::cli::write_starter_repo(repo)?;
    }
    let plan = |postgres, variables| Plan { listen, ports, postgres, repo, variables };
    let has_librechat =
        ["LIBRECHAT_URL", "LIBRECHAT_EMAIL", "LIBRECHAT_PASSWORD"].into_iter().any(is_set);

    if !(has_librechat || is_set("FORGE_MODEL") || is_set("BOT_API_URL")) {
        // None of the person's own settings: their database and webhook must not see the tour.
        let tour = Tour::new().await?;
        let mut stack = Stack::start(plan(Path::new(TOUR_POSTGRES), tour.variables())).await?;
        tour.give(&mut stack).await?;
        print_addresses(&stack, TOUR_POSTGRES);
        println!("For real agents, put one of these in .env and run this again:\n");
        println!("  LIBRECHAT_URL, LIBRECHAT_EMAIL, LIBRECHAT_PASSWORD   see docs/librechat.md");
        println!("  OPENAI_BASE_URL, OPENAI_API_KEY, FORGE_MODEL         see docs/bots.md\n");
        return Ok((stack, Some(tour)));
    }

    let mut environment: Variables = std::env::vars_os().collect();
    // The starter repo's bots and schedules cannot run without a model.
    if is_set("FORGE_MODEL") && !is_set("FORGE_REPO") {
        environment.extend(variables([("FORGE_REPO", repo)]));
        println!(
            "Serving the starter repo in {REPO}. Its schedules spend tokens on FORGE_MODEL.\n"
        );
    }
    let stack = Stack::start(plan(Path::new(POSTGRES), environment)).await?;
    if has_librechat {
        let host = yaml_host.clone().unwrap_or_else(|| local_host(listen));
        println!("{}", librechat_yaml::render(&host, ports));
    }
    print_addresses(&stack, if is_set("FORGE_DB_URL") { "FORGE_DB_URL" } else { POSTGRES });
    print_agents(&stack).await?;
    Ok((stack, None))
}

fn is_set(variable: &str) -> bool {
    std::env::var(variable).is_ok_and(|value| !value.trim().is_empty())
}

fn print_addresses(stack: &Stack, data: &str) {
    let url = |name, path| stack.service(name).url(path);
    println!("Forge is running, with its data in {data}.\n");
    println!("  Dashboard        {}", url(ServiceName::Orchestrator, "/ui"));
    println!("  HTTP API         {}", url(ServiceName::Orchestrator, "/openapi.json"));
    println!("  MCP, jobs        {}", url(ServiceName::Spawn, "/mcp"));
    println!("  MCP, discovery   {}\n", url(ServiceName::Discovery, "/mcp"));
}

/// Shows a wrong password or an agent that is not shared now, rather than at the first spawn.
async fn print_agents(stack: &Stack) -> Result<()> {
    let listing = stack.operator().call("list_agents", json!({ "limit": 1 })).await?;
    println!("Agents that it can run: {}", listing["total"]);
    for warning in listing["warnings"].as_array().into_iter().flatten() {
        println!("  {}", warning.as_str().unwrap_or_default());
    }
    println!();
    Ok(())
}

/// Shows the services' warnings as they come, until one of the services ends.
async fn serve(stack: &mut Stack) -> Result<()> {
    for (_, service) in stack.services() {
        service.new_log_lines();
    }
    println!("Press Ctrl-C to stop.");
    loop {
        tokio::time::sleep(LOG_POLL).await;
        for (name, service) in stack.services() {
            let ended = service.exit_status();
            logs::readable(&service.new_log_lines()).for_each(|line| eprintln!("{name}: {line}"));
            if let Some(status) = ended {
                bail!("{name} ended with {status}");
            }
        }
    }
}
