//! Finds Postgres's programs, and runs them as a user that they accept.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use nix::unistd::{User, geteuid};

use super::download;

const OLDEST_VERSION: u32 = 15;
const HOW_TO_INSTALL: &str = "Postgres 15 or later is not installed, and could not be downloaded. \
    Install it with \
    `apt-get install postgresql` (Debian, Ubuntu), `dnf install postgresql-server` (Fedora) or \
    `brew install postgresql@17` (macOS, and put its bin folder on PATH)";

#[derive(Debug)]
pub(super) struct Installation {
    programs: PathBuf,
    /// Whom to run as, since Postgres refuses root.
    stand_in: Option<User>,
}

impl Installation {
    pub(super) async fn find() -> Result<Self> {
        let stand_in = geteuid().is_root().then(stand_in).transpose()?;
        let usable =
            |programs| Some(Self { programs, stand_in: stand_in.clone() }).filter(Self::works);
        if let Some(installed) = candidates().find_map(usable) {
            return Ok(installed);
        }
        let downloaded = download::programs().await.context(HOW_TO_INSTALL)?;
        usable(downloaded)
            .context("the downloaded Postgres does not run here")
            .context(HOW_TO_INSTALL)
    }

    fn works(&self) -> bool {
        let version = || {
            let output = self.command("postgres").arg("--version").output().ok()?;
            let text = String::from_utf8(output.stdout).ok()?;
            text.split(|c: char| !c.is_ascii_digit()).find_map(|digits| digits.parse().ok())
        };
        ["initdb", "createdb"].iter().all(|program| self.programs.join(program).is_file())
            && version() >= Some(OLDEST_VERSION)
    }

    pub(super) fn command(&self, program: &str) -> Command {
        self.as_owner(Command::new(self.programs.join(program)))
    }

    /// A command that works on the data folder `data`.
    pub(super) fn command_on(&self, program: &str, data: &Path) -> Result<Command> {
        if self.stand_in.is_none() || !cfg!(target_os = "linux") {
            let mut command = self.command(program);
            command.arg("-D").arg(data);
            return Ok(command);
        }
        // The stand-in may be unable to walk to the folder, as below /root. A descriptor that
        // root has opened leads there without that walk, and without loosening any permission.
        let mut shell = self.as_owner(Command::new("/bin/sh"));
        shell.args(["-c", r#"exec "$@" 9<&0 </dev/null"#, "sh"]).stdin(File::open(data)?);
        shell.arg(self.programs.join(program)).args(["-D", "/proc/self/fd/9"]);
        Ok(shell)
    }

    /// Gives `path` to the user that Postgres runs as.
    pub(super) fn hand_over(&self, path: &Path) -> Result<()> {
        let Some(user) = &self.stand_in else { return Ok(()) };
        nix::unistd::chown(path, Some(user.uid), Some(user.gid))
            .with_context(|| format!("cannot give {} to the user {}", path.display(), user.name))
    }

    fn as_owner(&self, mut command: Command) -> Command {
        // The user's own PG* variables describe some other server.
        command.env_clear().env("LC_ALL", "C").current_dir("/");
        if let Some(user) = &self.stand_in {
            command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
        }
        command
    }
}

fn stand_in() -> Result<User> {
    let user = ["postgres", "nobody"].into_iter().find_map(|name| User::from_name(name).ok()?);
    user.context("Postgres refuses to run as root, and there is no user `postgres` or `nobody`")
}

/// `PATH`, then what `pg_config` names, then Debian's folders from the newest version down.
fn candidates() -> impl Iterator<Item = PathBuf> {
    let path: Vec<_> =
        std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect();
    let configured = std::iter::once_with(|| {
        let output = Command::new("pg_config").arg("--bindir").output().ok()?;
        Some(String::from_utf8(output.stdout).ok()?.trim().into())
    });
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let mut debian: Vec<_> = versions.map(|version| version.path().join("bin")).collect();
    debian.sort();
    path.into_iter().chain(configured.flatten()).chain(debian.into_iter().rev())
}
