//! The settings that say where models are served.

use std::collections::BTreeMap;

use secrecy::{ExposeSecret, SecretString};

use super::provider::{Api, DEFAULT_PROVIDER, Provider};

const OPENAI_URL: &str = "https://api.openai.com/v1";
const DEFAULT_CONTEXT_TOKENS: usize = 128_000;

/// An empty value counts as none, as compose files often pass one.
#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Models", about = None, long_about = None)]
pub struct ModelSettings {
    /// The default provider: any OpenAI-compatible server [default: https://api.openai.com/v1]
    #[arg(long, env = "OPENAI_BASE_URL", value_name = "URL", hide_env_values = true)]
    pub openai_base_url: Option<String>,

    /// The default provider's key
    #[arg(long, env = "OPENAI_API_KEY", value_name = "KEY", hide_env_values = true)]
    pub openai_api_key: Option<SecretString>,

    /// The model of bots that name none, as MODEL or PROVIDER:MODEL
    #[arg(long, env = "FORGE_MODEL")]
    pub model: Option<String>,

    /// The model that embeds text for hybrid search
    #[arg(long, env = "FORGE_EMBEDDINGS_MODEL", value_name = "MODEL")]
    pub embeddings_model: Option<String>,

    /// Further providers, comma-separated
    #[arg(long, env = "FORGE_PROVIDERS", value_name = "NAME=URL", hide_env_values = true)]
    pub providers: Option<String>,

    /// Their keys, comma-separated
    #[arg(long, env = "FORGE_PROVIDER_KEYS", value_name = "NAME=KEY", hide_env_values = true)]
    pub provider_keys: Option<SecretString>,

    /// Which API a provider speaks [default: responses at api.openai.com, chat elsewhere]
    #[arg(long, env = "FORGE_PROVIDER_APIS", value_name = "NAME=chat|responses")]
    pub provider_apis: Option<String>,

    /// Models that bots name as alias:NAME, comma-separated
    #[arg(long, env = "FORGE_MODEL_ALIASES", value_name = "NAME=MODEL")]
    pub model_aliases: Option<String>,

    /// The models' context size, which conversations are compacted to stay within
    #[arg(long, env = "FORGE_CONTEXT_TOKENS", value_name = "TOKENS")]
    #[arg(default_value_t = DEFAULT_CONTEXT_TOKENS)]
    pub context_tokens: usize,
}

/// Names the setting and the cure, but never a value: it may be a key.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SettingsError {
    #[error("{setting} must be a comma-separated list of {form}")]
    NotPairs { setting: &'static str, form: &'static str },
    #[error("the address of provider `{0}` must be an http or https URL, such as http://host/v1")]
    BadUrl(String),
    #[error("the key of provider `{0}` holds characters that a header cannot; paste it again")]
    BadKey(String),
    #[error("{0} names a provider that FORGE_PROVIDERS does not; add it there")]
    UnknownProvider(&'static str),
    #[error("the HTTP client could not be built: {0}")]
    Client(String),
}

impl Default for ModelSettings {
    fn default() -> Self {
        Self {
            openai_base_url: None,
            openai_api_key: None,
            model: None,
            embeddings_model: None,
            providers: None,
            provider_keys: None,
            provider_apis: None,
            model_aliases: None,
            context_tokens: DEFAULT_CONTEXT_TOKENS,
        }
    }
}

impl ModelSettings {
    /// Whether any model or provider is set.
    pub fn is_configured(&self) -> bool {
        let key = self.openai_api_key.as_ref().map(ExposeSecret::expose_secret);
        [self.model.as_deref(), self.openai_base_url.as_deref(), self.providers.as_deref(), key]
            .into_iter()
            .any(|value| given(value).is_some())
    }

    pub(super) fn read_providers(&self) -> Result<BTreeMap<String, Provider>, SettingsError> {
        const KEYS: &str = "FORGE_PROVIDER_KEYS";
        const APIS: &str = "FORGE_PROVIDER_APIS";
        const API_FORM: &str = "NAME=chat or NAME=responses";

        let url = given(self.openai_base_url.as_deref()).unwrap_or(OPENAI_URL);
        let mut default = Provider::new(DEFAULT_PROVIDER, url)?;
        if let Some(key) = given(self.openai_api_key.as_ref().map(ExposeSecret::expose_secret)) {
            default.set_key(key)?;
        }
        let mut providers = BTreeMap::from([(DEFAULT_PROVIDER.to_owned(), default)]);
        for (name, url) in pairs("FORGE_PROVIDERS", "NAME=URL", self.providers.as_deref())? {
            providers.insert(name.to_owned(), Provider::new(name, url)?);
        }
        let keys = self.provider_keys.as_ref().map(ExposeSecret::expose_secret);
        for (name, key) in pairs(KEYS, "NAME=KEY", keys)? {
            providers.get_mut(name).ok_or(SettingsError::UnknownProvider(KEYS))?.set_key(key)?;
        }
        for (name, api) in pairs(APIS, API_FORM, self.provider_apis.as_deref())? {
            providers.get_mut(name).ok_or(SettingsError::UnknownProvider(APIS))?.api = match api {
                "chat" => Api::Chat,
                "responses" => Api::Responses,
                _ => return Err(SettingsError::NotPairs { setting: APIS, form: API_FORM }),
            };
        }
        Ok(providers)
    }

    pub(super) fn read_aliases(&self) -> Result<BTreeMap<String, String>, SettingsError> {
        let aliases = pairs("FORGE_MODEL_ALIASES", "NAME=MODEL", self.model_aliases.as_deref())?;
        Ok(aliases.into_iter().map(|(name, model)| (name.to_owned(), model.to_owned())).collect())
    }
}

pub(crate) fn given(value: Option<&str>) -> Option<&str> {
    value.map(str::trim).filter(|value| !value.is_empty())
}

/// Reads `a=1,b=2`, leaving out names that have no value.
fn pairs<'a>(
    setting: &'static str,
    form: &'static str,
    list: Option<&'a str>,
) -> Result<Vec<(&'a str, &'a str)>, SettingsError> {
    let is_name = |name: &str| !name.is_empty() && !name.contains([':', '/']);
    let mut pairs = Vec::new();
    for entry in list.unwrap_or_default().split(',').filter_map(|entry| given(Some(entry))) {
        let pair = entry.split_once('=').filter(|(name, _)| is_name(name));
        let (name, value) = pair.ok_or(SettingsError::NotPairs { setting, form })?;
        pairs.extend(given(Some(value)).map(|value| (name.trim(), value)));
    }
    Ok(pairs)
}
