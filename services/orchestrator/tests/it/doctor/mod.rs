//! Each fault of a set-up is made on purpose, and `doctor` must name it with its cure.

mod database;
mod librechat;
mod services;

use std::ffi::OsStr;

use test_kit::Postgres;
use tokio::process::Command;

use crate::harness::{KEY, Printed, printed};

/// Words of each fault, and words of its cure.
type Faults<'a> = [(&'a str, &'a str)];

/// `doctor`, with a key, an empty database and nothing else.
struct Doctor(Command);

impl Doctor {
    async fn new() -> Self {
        Self::on(&Postgres::shared().await.database().await)
    }

    fn on(database: &str) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_orchestrator"));
        command.arg("doctor").env_clear().kill_on_drop(true);
        command.envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        Self(command).env("FORGE_DB_URL", database).env("FORGE_API_KEY", KEY)
    }

    fn env(self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.envs([(name, value)])
    }

    fn envs<'a>(
        mut self,
        variables: impl IntoIterator<Item = (&'a str, impl AsRef<OsStr>)>,
    ) -> Self {
        self.0.envs(variables);
        self
    }

    fn flag(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.0.arg(name).arg(value);
        self
    }

    /// Asserts that it finds these faults and no other, in order. Gives all that it printed.
    async fn finds(mut self, expected: &Faults<'_>) -> String {
        let Printed { code, stdout, stderr } = printed(&mut self.0).await;
        let all = format!("{stdout}{stderr}");
        let labelled = |label| stdout.lines().filter(move |line| line.trim().starts_with(label));
        let found: Vec<_> = labelled("FAULT").zip(labelled("cure")).collect();
        assert_eq!((code, found.len()), (i32::from(!expected.is_empty()), expected.len()), "{all}");
        for ((fault, cure), (of_fault, of_cure)) in found.iter().zip(expected) {
            assert!(
                fault.contains(of_fault) && cure.contains(of_cure),
                "{of_fault}, {of_cure}: {all}"
            );
        }
        all
    }
}
