//! Ties child processes to this one, so that none is left behind even after SIGKILL.
//!
//! A watchdog shell leads a new process group and waits on a pipe that only this process holds.
//! However this process ends, the pipe closes, and the watchdog signals its own group. The
//! watchdog comes first, so no child is ever unwatched, and no reused process id is ever hit.

use std::ffi::OsStr;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::eventually::poll;

#[derive(Debug)]
pub(crate) struct Tether {
    watchdog: Child,
}

impl Tether {
    /// `release` is the shell code to run at the end, with `arguments` as `$1` and onwards.
    /// In it, `kill 0` reaches the children.
    pub(crate) fn new(release: &str, arguments: &[&OsStr]) -> io::Result<Self> {
        let watchdog = Command::new("/bin/sh")
            .args(["-c", &format!("trap '' HUP INT QUIT TERM; read -r _; {release}"), "watchdog"])
            .args(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        Ok(Self { watchdog })
    }

    pub(crate) fn spawn(&self, command: &mut Command) -> io::Result<Child> {
        command.process_group(self.watchdog.id().cast_signed()).spawn()
    }
}

impl Drop for Tether {
    fn drop(&mut self) {
        // Waiting closes the pipe first.
        let _ = self.watchdog.wait();
    }
}

/// Signals `child`, unless it has ended and its id may be another's.
pub(crate) fn send(child: &mut Child, signal: Signal) {
    if matches!(child.try_wait(), Ok(None)) {
        let _ = kill(Pid::from_raw(child.id().cast_signed()), signal);
    }
}

/// Waits for `child` to end, with no tie to a Tokio runtime: a child may outlive its test's.
pub(crate) async fn exit_of(child: &mut Child) -> Option<ExitStatus> {
    poll(|| child.try_wait().ok().flatten()).await
}
