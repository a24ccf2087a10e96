//! The command line. `serve` is the default, and the other commands talk to a running orchestrator.

mod bots;
mod chat;
mod client;
mod follow;
mod init;
mod jobs;
mod output;
mod run;
mod schedules;
mod todos;

use std::process::ExitCode;

use clap::{ArgMatches, Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use serde::Serialize;
use service_kit::{CancellationToken, Running};

pub(crate) use self::client::{Client, ClientSettings};
pub(crate) use self::follow::until_ended;
pub use self::init::write_starter_repo;
pub(crate) use self::output::{cell, print, printable};
use self::output::{facts, items, note, note_next_page, table, text};
use crate::doctor::Doctor;
use crate::serve::serve;
use crate::{NAME, Settings};

/// What a shell reports for a program that Ctrl-C has ended.
const INTERRUPTED: u8 = 130;

#[derive(Debug)]
pub struct Cli {
    pub command: Command,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Run the service (the default)
    Serve(Box<Settings>),
    /// Write the starter repo to a folder, overwriting nothing
    Init(init::Init),
    /// Check an installation, with the service's own settings. Exits with 1 if it finds a fault
    Doctor(Box<Doctor>),
    /// Talk with the bots, and answer their gates
    Chat(chat::Chat),
    /// List the agents, or show a bot's resolved prompt
    Bots(bots::Bots),
    /// Give a task to an agent and follow it. Exits with 0 if it completes, 3 if it fails, 4 if aborted
    Run(Box<run::Run>),
    /// List, show, steer and prune jobs
    Jobs(Box<jobs::Jobs>),
    /// List, pause, resume and run schedules
    Schedules(schedules::Schedules),
    /// See what needs a person or waits for an agent, and answer it
    Todos(Box<todos::Todos>),
}

/// The labels that tie a job or a todo to a project.
#[derive(Debug, Default, Args, Serialize)]
struct ProjectLabels {
    /// The project's department
    #[arg(long)]
    department: Option<String>,
    /// The project's name
    #[arg(long)]
    project: Option<String>,
    /// The project's phase
    #[arg(long)]
    phase: Option<String>,
}

pub fn run(cli: Cli, stop: CancellationToken) -> Running<ExitCode> {
    Box::pin(obey(cli.command, stop))
}

async fn obey(command: Command, stop: CancellationToken) -> anyhow::Result<ExitCode> {
    match command {
        Command::Init(command) => command.run().map(|()| ExitCode::SUCCESS),
        Command::Doctor(command) => interruptible(&stop, Box::pin(command.run())).await,
        Command::Chat(command) => Box::pin(command.run(&stop)).await,
        Command::Bots(command) => interruptible(&stop, command.run()).await,
        Command::Run(command) => Box::pin(command.run(&stop)).await,
        Command::Jobs(command) => Box::pin(command.run(&stop)).await,
        Command::Todos(command) => interruptible(&stop, Box::pin(command.run())).await,
        Command::Serve(settings) => {
            Box::pin(serve(*settings, stop)).await.map(|()| ExitCode::SUCCESS)
        }
        Command::Schedules(command) => interruptible(&stop, command.run()).await,
    }
}

/// Runs a command that has nothing to hand over when it is told to stop.
async fn interruptible(
    stop: &CancellationToken,
    command: impl Future<Output = anyhow::Result<()>>,
) -> anyhow::Result<ExitCode> {
    let finished = stop.run_until_cancelled(command).await.transpose()?;
    Ok(finished.map_or(INTERRUPTED.into(), |()| ExitCode::SUCCESS))
}

// Clap's derive has no default subcommand.
impl Parser for Cli {}

impl CommandFactory for Cli {
    fn command() -> clap::Command {
        Settings::augment_args(Command::augment_subcommands(clap::Command::new(NAME)))
            .version(env!("CARGO_PKG_VERSION"))
            .about("Runs agents on request and on a schedule, and sees their work through")
            .long_about(None)
            .args_conflicts_with_subcommands(true)
            .subcommand_negates_reqs(true)
    }

    fn command_for_update() -> clap::Command {
        Self::command()
    }
}

impl FromArgMatches for Cli {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let command = match matches.subcommand() {
            Some(_) => Command::from_arg_matches(matches)?,
            None => Command::Serve(FromArgMatches::from_arg_matches(matches)?),
        };
        Ok(Self { command })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|parsed| *self = parsed)
    }
}
