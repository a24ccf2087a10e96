//! A service's life as a process: settings, limits, signals and the exit code.

use std::ffi::OsString;
use std::pin::Pin;
use std::process::{ExitCode, Termination};
use std::time::Duration;

use anyhow::{Context, bail};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::{init_logs, try_parse_settings};

/// How long a service may take to stop once it is told to.
const STOP_DEADLINE: Duration = Duration::from_secs(20);

/// A service's work. An `async fn` is compiled in each crate that polls it; boxed, only in its own.
pub type Running<T = ()> = Pin<Box<dyn Future<Output = anyhow::Result<T>>>>;

/// How many threads run a service's tasks.
#[derive(Debug, Clone, Copy)]
pub enum Threads {
    /// For a service that only waits. Several would spend much of their time waking each other.
    One,
    OneForEachCore,
}

impl Threads {
    fn runtime(self) -> std::io::Result<Runtime> {
        match self {
            Self::One => Builder::new_multi_thread().worker_threads(1).enable_all().build(),
            Self::OneForEachCore => Runtime::new(),
        }
    }
}

/// Runs a service, and prints the error if it fails.
///
/// SIGTERM or SIGINT cancels the token, and `service` should then hand over its work and return.
/// If it has not within 20 seconds, or a second signal comes, the process exits without it.
pub fn main<S: clap::Parser, T: Termination>(
    threads: Threads,
    service: impl AsyncFnOnce(S, CancellationToken) -> anyhow::Result<T>,
) -> ExitCode {
    main_with(std::env::args_os(), threads, service)
}

/// As [`main`], with `arguments` in place of the process's own. The first is the program's name.
pub fn main_with<S: clap::Parser, T: Termination>(
    arguments: impl IntoIterator<Item = OsString>,
    threads: Threads,
    service: impl AsyncFnOnce(S, CancellationToken) -> anyhow::Result<T>,
) -> ExitCode {
    let settings = try_parse_settings(arguments).unwrap_or_else(|error| error.exit());
    run(threads, async |stop| service(settings, stop).await)
}

/// As [`main`], for a program that has read its settings.
pub fn run<T: Termination>(
    threads: Threads,
    service: impl AsyncFnOnce(CancellationToken) -> anyhow::Result<T>,
) -> ExitCode {
    init_logs();
    raise_open_files_limit();
    let outcome = threads.runtime().context("cannot start the runtime").and_then(|runtime| {
        let stop = CancellationToken::new();
        let outcome = runtime.block_on(until_stopped(service(stop.clone()), stop));
        // A read of stdin or a name look-up may block for ever, and must not hold up the exit.
        runtime.shutdown_background();
        outcome
    });
    match outcome {
        Ok(exit) => exit.report(),
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn until_stopped<T>(
    service: impl Future<Output = anyhow::Result<T>>,
    stop: CancellationToken,
) -> anyhow::Result<T> {
    let mut terminate = signal(SignalKind::terminate()).context("cannot watch for SIGTERM")?;
    let mut interrupt = signal(SignalKind::interrupt()).context("cannot watch for SIGINT")?;
    let mut signalled = async || {
        tokio::select! {
            _ = terminate.recv() => "SIGTERM",
            _ = interrupt.recv() => "SIGINT",
        }
    };
    let overdue = async {
        let signal = signalled().await;
        tracing::info!(signal, "stopping");
        stop.cancel();
        tokio::time::timeout(STOP_DEADLINE, signalled()).await
    };
    tokio::select! {
        outcome = service => outcome,
        second_signal = overdue => match second_signal {
            Ok(signal) => bail!("a second signal, {signal}, cut the stop short"),
            Err(_) => bail!("the service did not stop within {} s", STOP_DEADLINE.as_secs()),
        },
    }
}

/// Each live run and each waiting caller holds a socket, and the usual soft limit is 1,024.
fn raise_open_files_limit() {
    /// macOS reports no hard limit, yet refuses an unlimited soft one.
    const PLENTY: u64 = 1 << 20;
    let raised = getrlimit(Resource::RLIMIT_NOFILE).and_then(|(soft, hard)| {
        setrlimit(Resource::RLIMIT_NOFILE, hard.min(PLENTY).max(soft), hard)
    });
    if let Err(error) = raised {
        tracing::warn!(%error, "cannot raise the limit on open files; raise it with `ulimit -n`");
    }
}
