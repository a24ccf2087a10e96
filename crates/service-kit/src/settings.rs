//! The rules that every setting follows, whichever service declares it.
//!
//! - An empty variable is unset: compose and Railway pass those for settings that were left out.
//! - Help and errors name the variable beside the flag.
//! - Help shows no variable's value, and an error does not repeat the value of a setting that is
//!   declared with `hide_env_values = true`.

use std::ffi::OsString;

use clap::error::{ContextKind, ContextValue};
use clap::{Arg, Command, Parser};

/// Reads the flags and the environment. Prints help or an error, and exits, where clap would.
pub fn parse_settings<S: Parser>() -> S {
    try_parse_settings(std::env::args_os()).unwrap_or_else(|error| error.exit())
}

/// Reads `arguments`, which begin with the program's name, and the environment.
pub fn try_parse_settings<S: Parser>(
    arguments: impl IntoIterator<Item = impl Into<OsString> + Clone>,
) -> Result<S, clap::Error> {
    let mut command = apply_rules(S::command());
    let mut matches = command.try_get_matches_from_mut(arguments).map_err(redact::<S>)?;
    S::from_arg_matches_mut(&mut matches).map_err(|error| error.format(&mut command))
}

fn apply_rules(command: Command) -> Command {
    command.mut_args(apply_rules_to_setting).mut_subcommands(apply_rules)
}

fn apply_rules_to_setting(mut setting: Arg) -> Arg {
    let Some(variable) = variable(&setting) else { return setting };
    if setting.get_action().takes_values() {
        // Clap wants names that last as long as the program.
        setting = setting.value_name(&*variable.clone().leak());
    }
    let is_empty = std::env::var(variable).is_ok_and(|value| value.trim().is_empty());
    if is_empty { setting.env(None) } else { setting.hide_env_values(true) }
}

fn redact<S: Parser>(mut error: clap::Error) -> clap::Error {
    if let Some(ContextValue::String(usage)) = error.get(ContextKind::InvalidArg)
        && names_a_secret(&S::command(), usage)
        && error.get(ContextKind::InvalidValue).is_some()
    {
        error.insert(ContextKind::InvalidValue, ContextValue::String("(hidden)".into()));
    }
    error
}

fn names_a_secret(command: &Command, usage: &str) -> bool {
    let secrets = command.get_arguments().filter(|setting| setting.is_hide_env_values_set());
    secrets.filter_map(variable).any(|variable| usage.contains(&format!("<{variable}>")))
        || command.get_subcommands().any(|subcommand| names_a_secret(subcommand, usage))
}

fn variable(setting: &Arg) -> Option<String> {
    setting.get_env().map(|name| name.to_string_lossy().into_owned())
}
