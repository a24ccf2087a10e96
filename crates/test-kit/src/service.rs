//! A service as a real process, to be watched, killed, frozen and started again.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use nix::sys::signal::Signal;
use serde_json::Value;

use crate::eventually::{PATIENCE, Pause, poll};
use crate::log_file::LogFile;
use crate::tether::{Tether, exit_of, send};
use crate::{http_client, usage};

/// How to start a [`Service`]. Its environment holds `PATH`, `PORT=0` and what is set here.
#[derive(Debug, Clone)]
pub struct ServiceCommand {
    program: PathBuf,
    arguments: Vec<OsString>,
    variables: BTreeMap<OsString, OsString>,
    folder: Option<PathBuf>,
}

/// A running service. It ends, with its children, when this is dropped or this process dies.
/// If that drop comes from a panic, its log is printed.
#[derive(Debug)]
pub struct Service {
    command: ServiceCommand,
    process: Child,
    address: SocketAddr,
    log: LogFile,
    log_read: u64,
    tether: Tether,
}

impl ServiceCommand {
    pub fn arg(mut self, argument: impl Into<OsString>) -> Self {
        self.arguments.push(argument.into());
        self
    }

    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.variables.insert(name.into(), value.into());
        self
    }

    pub fn envs(
        self,
        variables: impl IntoIterator<Item = (impl Into<OsString>, impl Into<OsString>)>,
    ) -> Self {
        variables.into_iter().fold(self, |command, (name, value)| command.env(name, value))
    }

    /// What a variable has been set to.
    pub fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(std::ffi::OsStr::new(name))?.to_str()
    }

    /// A fixed port; [`free_port`](crate::free_port) gives one that is safe across restarts.
    pub fn port(self, port: u16) -> Self {
        self.env("PORT", port.to_string())
    }

    pub fn current_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.folder = Some(folder.into());
        self
    }

    /// Starts the service and waits until it is ready. If it exits first, the error has its log.
    pub async fn start(&self) -> Result<Service> {
        let mut service = self.start_unready().await?;
        service.ready().await?;
        Ok(service)
    }

    /// Starts the service and waits only until it listens.
    pub async fn start_unready(&self) -> Result<Service> {
        let (tether, log) = (Tether::new("kill -s KILL 0", &[])?, LogFile::new()?);
        let (process, address) = self.launch(&tether, &log).await?;
        Ok(Service { command: self.clone(), process, address, log, log_read: 0, tether })
    }

    async fn launch(&self, tether: &Tether, log: &LogFile) -> Result<(Child, SocketAddr)> {
        let mut command = Command::new(&self.program);
        command.args(&self.arguments).env_clear().envs(&self.variables).stdin(Stdio::null());
        if let Some(folder) = &self.folder {
            command.current_dir(folder);
        }
        let offset = log.attach(&mut command)?;
        let program = self.program.display();
        let mut process =
            tether.spawn(&mut command).with_context(|| format!("cannot run {program}"))?;
        let outcome = poll(|| match process.try_wait() {
            Ok(Some(status)) => Some(Err(format!("ended with {status}"))),
            _ => log.text_from(offset).lines().find_map(stated_address).map(Ok),
        });
        match outcome.await.unwrap_or_else(|| Err("stated no address".to_owned())) {
            Ok(address) => Ok((process, address)),
            Err(fault) => bail!("{program} {fault}. Its log:\n{}", log.text_from(offset)),
        }
    }
}

impl Service {
    /// Begins to describe a service; in a test, `program` is `env!("CARGO_BIN_EXE_<name>")`.
    pub fn command(program: impl Into<PathBuf>) -> ServiceCommand {
        let (arguments, variables) = Default::default();
        ServiceCommand { program: program.into(), arguments, variables, folder: None }
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .port(0)
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The URL of `path`, which begins with a slash or is empty.
    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// Everything that it has written, across restarts.
    pub fn log(&self) -> String {
        self.log.text_from(0)
    }

    /// The whole lines that it has written since the last call.
    pub fn new_log_lines(&mut self) -> String {
        self.log.lines_from(&mut self.log_read)
    }

    /// Waits until `/ready` succeeds.
    pub async fn ready(&mut self) -> Result<()> {
        let (client, started, mut pause) = (http_client(), Instant::now(), Pause::default());
        let fault = loop {
            let answer = match client.get(self.url("/ready")).timeout(PATIENCE).send().await {
                Ok(response) if response.status().is_success() => return Ok(()),
                Ok(response) => response.text().await.unwrap_or_default(),
                Err(error) => error.to_string(),
            };
            if let Some(status) = self.process.try_wait()? {
                break format!("ended with {status}");
            }
            if started.elapsed() > PATIENCE {
                break format!("is not ready: {answer}");
            }
            pause.take().await;
        };
        bail!("{} {fault}. Its log:\n{}", self.command.program.display(), self.log())
    }

    /// Sends SIGKILL, and waits until the process is gone.
    pub async fn kill(&mut self) {
        send(&mut self.process, Signal::SIGKILL);
        self.exited().await;
    }

    /// Sends SIGTERM, and waits until the process has exited.
    pub async fn terminate(&mut self) -> ExitStatus {
        send(&mut self.process, Signal::SIGTERM);
        self.exited().await
    }

    /// Waits until the process has exited, and panics if it does not.
    pub async fn exited(&mut self) -> ExitStatus {
        exit_of(&mut self.process).await.expect("the service exits")
    }

    /// How the process ended, if it has.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.process.try_wait().ok().flatten()
    }

    /// Starts it again at the same address, killing it first if it runs, and waits until ready.
    pub async fn restart(&mut self) -> Result<()> {
        self.kill().await;
        let command = self.command.clone().port(self.address.port());
        (self.process, self.address) = command.launch(&self.tether, &self.log).await?;
        self.ready().await
    }

    /// Stops the process where it stands, with its connections open.
    pub fn freeze(&mut self) {
        send(&mut self.process, Signal::SIGSTOP);
    }

    pub fn thaw(&mut self) {
        send(&mut self.process, Signal::SIGCONT);
    }

    /// In bytes.
    pub fn resident_memory(&self) -> Result<u64> {
        usage::resident_memory(self.pid())
    }

    pub fn cpu_time(&self) -> Result<Duration> {
        usage::cpu_time(self.pid())
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
        if std::thread::panicking() {
            let program = self.command.program.display();
            eprintln!("---- log of {program} at {} ----\n{}", self.address, self.log());
        }
    }
}

/// Reads the line in which service-kit states the bound address.
fn stated_address(line: &str) -> Option<SocketAddr> {
    let line =
        serde_json::from_str::<Value>(line).ok().filter(|line| line["message"] == "listening")?;
    let mut address: SocketAddr = line["address"].as_str()?.parse().ok()?;
    if address.ip().is_unspecified() {
        address.set_ip(IpAddr::V4(Ipv4Addr::LOCALHOST));
    }
    Some(address)
}
