//! The settings that switch on, and bound, the tools that reach outside Forge.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::time::Duration;

use jobs_store::{Warehouse, WarehouseError};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

use super::outside::ServerSettings;

const WAREHOUSE_SECONDS: NonZeroU32 = NonZeroU32::new(30).unwrap();
const WAREHOUSE_ROWS: NonZeroU32 = NonZeroU32::new(200).unwrap();
const COMMAND_SECONDS: NonZeroU32 = NonZeroU32::new(600).unwrap();
const MCP_SECONDS: NonZeroU32 = NonZeroU32::new(120).unwrap();

/// An empty value counts as none, as compose files often pass one.
#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Bots' tools", about = None, long_about = None)]
pub struct ToolSettings {
    /// The Postgres database of `warehouse_query`, with a role that can only read
    #[arg(long, env = "FORGE_WAREHOUSE_URL", value_name = "URL", hide_env_values = true)]
    pub warehouse_url: Option<SecretString>,

    /// How long a warehouse query may run
    #[arg(long, env = "FORGE_WAREHOUSE_SECONDS", value_name = "SECONDS")]
    #[arg(default_value_t = WAREHOUSE_SECONDS)]
    pub warehouse_seconds: NonZeroU32,

    /// The most rows that a warehouse query gives
    #[arg(long, env = "FORGE_WAREHOUSE_ROWS", value_name = "ROWS", default_value_t = WAREHOUSE_ROWS)]
    pub warehouse_rows: NonZeroU32,

    /// Hosts that `http_fetch` may reach although they are not public, comma-separated
    #[arg(long, env = "FORGE_FETCH_ALLOWED_HOSTS", value_name = "HOST", value_delimiter = ',')]
    pub fetch_allowed_hosts: Vec<String>,

    /// What `run_command` may run, such as "build=cargo build; test=cargo test"
    #[arg(long, env = "FORGE_COMMANDS", value_name = "NAME=COMMAND", hide_env_values = true)]
    pub commands: Option<String>,

    /// How long a command may run
    #[arg(long, env = "FORGE_COMMAND_SECONDS", value_name = "SECONDS")]
    #[arg(default_value_t = COMMAND_SECONDS)]
    pub command_seconds: NonZeroU32,

    /// Variables that commands get besides PATH, HOME, LANG, TZ and TMPDIR, comma-separated
    #[arg(long, env = "FORGE_COMMAND_ENV", value_name = "NAME", value_delimiter = ',')]
    pub command_env: Vec<String>,

    /// Outside MCP servers: {"NAME": {"url", "headers"} or {"command", "args", "env"}}
    #[arg(long, env = "FORGE_MCP_SERVERS", value_name = "JSON", hide_env_values = true)]
    pub mcp_servers: Option<SecretString>,

    /// How long a call of an outside tool may take
    #[arg(long, env = "FORGE_MCP_SECONDS", value_name = "SECONDS", default_value_t = MCP_SECONDS)]
    pub mcp_seconds: NonZeroU32,
}

/// Names the setting and the cure, but never a value: it may hold a key.
#[derive(Debug, thiserror::Error)]
pub enum ToolSettingsError {
    #[error(transparent)]
    Warehouse(#[from] WarehouseError),
    #[error(
        "entry {0} of FORGE_COMMANDS must be NAME=COMMAND with a name of its own, and `;` between \
         entries. There is no shell: put pipes, `&&` and variables in a script"
    )]
    Command(usize),
    #[error("FORGE_MCP_SERVERS {0}")]
    Servers(String),
    #[error("the HTTP client of http_fetch could not be built: {0}")]
    Client(reqwest::Error),
}

impl Default for ToolSettings {
    fn default() -> Self {
        Self {
            warehouse_url: None,
            warehouse_seconds: WAREHOUSE_SECONDS,
            warehouse_rows: WAREHOUSE_ROWS,
            fetch_allowed_hosts: Vec::new(),
            commands: None,
            command_seconds: COMMAND_SECONDS,
            command_env: Vec::new(),
            mcp_servers: None,
            mcp_seconds: MCP_SECONDS,
        }
    }
}

impl ToolSettings {
    pub(super) fn command_deadline(&self) -> Duration {
        seconds(self.command_seconds)
    }

    pub(super) fn mcp_deadline(&self) -> Duration {
        seconds(self.mcp_seconds)
    }

    pub(super) fn read_warehouse(&self) -> Result<Option<Warehouse>, WarehouseError> {
        let (deadline, rows) = (seconds(self.warehouse_seconds), self.warehouse_rows.get());
        given(&self.warehouse_url)
            .map(|url| Warehouse::new(url, deadline, rows as usize))
            .transpose()
    }

    /// Each command's program and arguments, by its name.
    pub(super) fn read_commands(&self) -> Result<BTreeMap<String, Vec<String>>, ToolSettingsError> {
        let entries = self.commands.as_deref().unwrap_or_default().split([';', '\n']);
        let mut commands = BTreeMap::new();
        for (number, entry) in (1..).zip(entries.filter(|entry| !entry.trim().is_empty())) {
            let command = read_command(entry).filter(|(name, _)| !commands.contains_key(name));
            commands.extend([command.ok_or(ToolSettingsError::Command(number))?]);
        }
        Ok(commands)
    }

    /// Also takes the `{"mcpServers": …}` of a desktop client's file.
    pub(super) fn read_servers(
        &self,
    ) -> Result<BTreeMap<String, ServerSettings>, ToolSettingsError> {
        let Some(json) = given(&self.mcp_servers) else { return Ok(BTreeMap::new()) };
        let json: Value = serde_json::from_str(json.trim_start_matches('\u{feff}'))
            .map_err(|error| ToolSettingsError::Servers(format!("is not JSON: {error}")))?;
        let servers = json.get("mcpServers").unwrap_or(&json).as_object().ok_or_else(|| {
            ToolSettingsError::Servers("must be an object, with each server under its name".into())
        })?;
        let servers = servers.iter().map(|(name, server)| {
            let fault = |cause| ToolSettingsError::Servers(format!("has `{name:.64}`, {cause}"));
            if !is_name(name) {
                return Err(fault("but a name takes only letters, digits, `-` and `_`"));
            }
            Ok((name.clone(), ServerSettings::read(server).map_err(fault)?))
        });
        servers.collect()
    }
}

fn read_command(entry: &str) -> Option<(String, Vec<String>)> {
    let (name, line) = entry.split_once('=')?;
    let words = shlex::split(line.trim())?;
    let needs_shell = words.first()?.contains('=')
        || words.iter().any(|word| ["&&", "||", "|", ">", ">>", "<", "2>&1"].contains(&&**word));
    let runs_on = words.windows(2).any(|pair| pair[0].ends_with(',') && pair[1].contains('='));
    (is_name(name.trim()) && !needs_shell && !runs_on).then(|| (name.trim().to_owned(), words))
}

fn is_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(is_name_character)
}

/// What model providers allow in a tool's name.
pub(super) fn is_name_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '-' | '_')
}

fn given(secret: &Option<SecretString>) -> Option<&str> {
    crate::model::given(secret.as_ref().map(ExposeSecret::expose_secret))
}

fn seconds(count: NonZeroU32) -> Duration {
    Duration::from_secs(count.get().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commands_are_read_as_typed_or_refused() {
        let read = |text: &str| {
            ToolSettings { commands: Some(text.into()), ..ToolSettings::default() }.read_commands()
        };
        let commands = read(" a = make  'x y' V=1,2 ;\r\nb=./b\r\n").unwrap();
        assert_eq!(commands["a"], ["make", "x y", "V=1,2"]);
        assert_eq!(commands["b"], ["./b"]);
        for text in
            ["make", "a=", "a=x && y", "a=CI=1 x", "a=x, b=y", "a=x;a=y", "a=x 'y", "x -a=1"]
        {
            assert!(read(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_bad_server_is_named_without_its_secrets() {
        for json in [
            r#"{"a": {"url": "ftp://sesame@host"}}"#,
            r#"{"a": {"url": "http://host", "headers": "sesame"}}"#,
            r#"{"a": {"url": "http://host", "headers": {"key": "sesame\n"}}}"#,
            r#"{"a b": {"command": "sesame"}}"#,
            r#"{"a": sesame}"#,
            r#"["sesame"]"#,
        ] {
            let settings =
                ToolSettings { mcp_servers: Some(json.into()), ..ToolSettings::default() };
            let error = settings.read_servers().err().unwrap().to_string();
            assert!(error.starts_with("FORGE_MCP_SERVERS") && !error.contains("sesame"), "{error}");
        }
    }
}
