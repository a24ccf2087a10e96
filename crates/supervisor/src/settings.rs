//! The settings of every service that embeds the supervisor.

use std::num::{NonZeroU32, NonZeroU64};
use std::sync::Arc;

use bot_client::{BotApi, LibreChat, LibreChatConfig, LoginStore, UnsharedLogin};
use clap::{Args, value_parser};
use jobs_store::{Limits, Store};
use secrecy::{ExposeSecret, SecretString};
use url::Url;

use crate::link::parse_public_url;
use crate::login::SharedLogin;
use crate::{Error, Result, ServedRuntime};

#[derive(Debug, Clone, Args)]
#[group(id = "supervisor")]
#[command(next_help_heading = "Supervision")]
pub struct Settings {
    /// Postgres 15 or later, by a direct connection: postgres://user:password@host/database
    #[arg(long, env = "FORGE_DB_URL", hide_env_values = true)]
    pub db_url: SecretString,

    /// LibreChat user ids that may do everything, comma-separated
    #[arg(long, env = "FORGE_OPERATORS", value_delimiter = ',')]
    pub operators: Vec<String>,

    /// What other users may spawn: agent ids or names, comma-separated; * is every LibreChat agent
    #[arg(long, env = "FORGE_USER_AGENTS", value_delimiter = ',')]
    pub user_agents: Vec<String>,

    /// Running jobs for each owner; 0 is no limit
    #[arg(long, env = "FORGE_MAX_OPEN_JOBS", default_value_t = 200)]
    pub max_open_jobs: u32,

    /// Levels of jobs below a root job; 0 is no limit
    #[arg(long, env = "FORGE_MAX_DEPTH", default_value_t = 3)]
    pub max_depth: u32,

    /// Jobs in one tree; 0 is no limit
    #[arg(long, env = "FORGE_MAX_TREE_JOBS", default_value_t = 100)]
    pub max_tree_jobs: u32,

    /// Tokens for one tree of jobs; 0 is no limit
    #[arg(long, env = "FORGE_MAX_TREE_TOKENS", default_value_t = 10_000_000)]
    pub max_tree_tokens: u64,

    /// Tokens for each owner and UTC day; 0 is no limit
    #[arg(long, env = "FORGE_MAX_DAILY_TOKENS", default_value_t = 50_000_000)]
    pub max_daily_tokens: u64,

    /// Todos that a user, or an owner's jobs, may add or hand to a person in an hour; 0 is no limit
    #[arg(long, env = "FORGE_MAX_HOURLY_TODOS", default_value_t = 200)]
    pub max_hourly_todos: u32,

    /// How long an outage, an unserved job or an awaited failure may last before it raises a todo
    #[arg(long, env = "FORGE_PATIENCE_SECONDS", default_value_t = 300, value_parser = value_parser!(u32).range(1..))]
    pub patience_seconds: u32,

    /// How long a frozen process keeps its jobs. A killed one loses them at once
    #[arg(long, env = "FORGE_LEASE_SECONDS", default_value_t = 15, value_parser = value_parser!(u32).range(4..))]
    pub lease_seconds: u32,

    /// The orchestrator's address as people reach it, for links to jobs: https://forge.example.com
    #[arg(long, env = "FORGE_PUBLIC_URL", value_parser = parse_public_url)]
    pub public_url: Option<Url>,

    /// For how many days a link lets its holder read a job
    #[arg(long, env = "FORGE_LINK_DAYS", default_value_t = 7, value_parser = value_parser!(u16).range(1..))]
    pub link_days: u16,

    #[command(flatten)]
    pub librechat: LibreChatSettings,

    #[command(flatten)]
    pub bot_api: BotApiSettings,
}

#[derive(Debug, Clone, Args)]
#[command(next_help_heading = "Bot API")]
pub struct BotApiSettings {
    /// The address of another orchestrator, whose agents can then be run from here
    #[arg(long, env = "BOT_API_URL", hide_env_values = true)]
    pub bot_api_url: Option<Url>,

    /// That orchestrator's FORGE_API_KEY
    #[arg(long, env = "BOT_API_KEY", hide_env_values = true)]
    pub bot_api_key: Option<SecretString>,
}

#[derive(Debug, Clone, Args)]
#[command(next_help_heading = "LibreChat")]
pub struct LibreChatSettings {
    /// LibreChat's address, such as http://librechat:3080
    #[arg(long, env = "LIBRECHAT_URL", hide_env_values = true)]
    pub librechat_url: Option<Url>,

    /// The email of the account that is set aside for Forge
    #[arg(long, env = "LIBRECHAT_EMAIL")]
    pub librechat_email: Option<String>,

    /// That account's password
    #[arg(long, env = "LIBRECHAT_PASSWORD", hide_env_values = true)]
    pub librechat_password: Option<SecretString>,

    /// Runs at once, across all replicas; 0 is no limit. Keep it within LibreChat's CONCURRENT_MESSAGE_MAX
    #[arg(long, env = "LIBRECHAT_MAX_CONCURRENT", default_value_t = 2)]
    pub librechat_max_concurrent: u32,

    /// Starts a minute, across all replicas; 0 is no limit. Keep it 10 below LibreChat's MESSAGE_IP_MAX
    #[arg(long, env = "LIBRECHAT_STARTS_PER_MINUTE", default_value_t = 30)]
    pub librechat_starts_per_minute: u32,
}

impl Settings {
    pub fn store(&self) -> Result<Store> {
        // The parser's own message could quote the password.
        Store::new(self.db_url.expose_secret()).map_err(|_| {
            let cure = "FORGE_DB_URL must look like postgres://user:password@host:5432/database, \
                with any special character in the password percent-encoded.";
            Error::invalid("FORGE_DB_URL", cure)
        })
    }

    /// The remote runtimes that these settings name.
    pub fn remote_runtimes(&self, store: &Store) -> Result<Vec<ServedRuntime>> {
        Ok(self.librechat.runtime(store)?.into_iter().chain(self.bot_api.runtime()?).collect())
    }

    pub(crate) fn limits(&self) -> Limits {
        Limits {
            open_jobs: NonZeroU32::new(self.max_open_jobs),
            depth: NonZeroU32::new(self.max_depth),
            tree_jobs: NonZeroU32::new(self.max_tree_jobs),
            tree_tokens: NonZeroU64::new(self.max_tree_tokens),
            daily_tokens: NonZeroU64::new(self.max_daily_tokens),
        }
    }
}

impl LibreChatSettings {
    fn runtime(&self, store: &Store) -> Result<Option<ServedRuntime>> {
        Ok(self.client(Some(store))?.map(|librechat| ServedRuntime {
            runtime: Arc::new(librechat),
            max_concurrent: NonZeroU32::new(self.librechat_max_concurrent),
            starts_per_minute: NonZeroU32::new(self.librechat_starts_per_minute),
        }))
    }

    /// With a store, it shares the login of every replica.
    pub fn client(&self, store: Option<&Store>) -> Result<Option<LibreChat>> {
        let missing = |name| {
            let message = format!(
                "{name} is not set. Set all of LIBRECHAT_URL, LIBRECHAT_EMAIL and \
                 LIBRECHAT_PASSWORD, or none of them."
            );
            Err(Error::invalid(name, message))
        };
        let config = match (&self.librechat_url, &self.librechat_email, &self.librechat_password) {
            (Some(url), Some(email), Some(password)) => LibreChatConfig {
                url: url.clone(),
                email: email.clone(),
                password: password.clone(),
                limits_messages: self.librechat_starts_per_minute > 0,
            },
            (None, None, None) => return Ok(None),
            (None, ..) => return missing("LIBRECHAT_URL"),
            (_, None, _) => return missing("LIBRECHAT_EMAIL"),
            (.., None) => return missing("LIBRECHAT_PASSWORD"),
        };
        let login: Arc<dyn LoginStore> = match store {
            Some(store) => Arc::new(SharedLogin { store: store.clone(), runtime: LibreChat::NAME }),
            None => Arc::new(UnsharedLogin),
        };
        let librechat = LibreChat::new(config, login);
        librechat.map(Some).map_err(|fault| Error::invalid("LIBRECHAT_URL", fault.message))
    }
}

impl BotApiSettings {
    pub fn runtime(&self) -> Result<Option<ServedRuntime>> {
        let refuse = |message: &str| Error::invalid("BOT_API_URL", message);
        match (&self.bot_api_url, &self.bot_api_key) {
            (None, None) => Ok(None),
            (None, Some(_)) => Err(refuse("BOT_API_KEY is set, but BOT_API_URL is not.")),
            (Some(url), key) => {
                let api = BotApi::new(url, key.clone()).map_err(|fault| refuse(&fault.message))?;
                Ok(Some(ServedRuntime::unlimited(Arc::new(api))))
            }
        }
    }
}
