//! Child processes that get none of Forge's secrets, and leave nothing running.

use std::io;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::process::{Child, Command};

const INHERITED: [&str; 5] = ["PATH", "HOME", "LANG", "TZ", "TMPDIR"];

/// Kills a child, and whatever it has started, when dropped.
pub(super) struct ProcessGroup(Pid);

/// A command whose environment has only the harmless variables, and those named in `also`.
pub(super) fn clean_command(program: &str, also: &[String]) -> Command {
    let names = INHERITED.into_iter().chain(also.iter().map(|name| name.trim()));
    let mut command = Command::new(program);
    command.env_clear().envs(names.filter_map(|name| Some((name, std::env::var_os(name)?))));
    command
}

pub(super) fn spawn(mut command: Command) -> io::Result<(Child, ProcessGroup)> {
    // Otherwise a child could read Forge's environment and memory through /proc.
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_dumpable(false)?;
    let child = command.process_group(0).spawn()?;
    let id = child.id().ok_or(io::ErrorKind::NotFound)?;
    Ok((child, ProcessGroup(Pid::from_raw(id.cast_signed()))))
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        // It fails if they have all ended already.
        let _ = killpg(self.0, Signal::SIGKILL);
    }
}
