//! The model client: streamed completions with tool calls, and embeddings.
//!
//! It retries nothing. A failure is a [`Fault`], whose kind tells the supervisor what can be done.

mod chat;
mod draft;
mod embeddings;
#[cfg(test)]
mod fuzz;
mod message;
mod ollama;
mod provider;
mod responses;
mod settings;
mod stream;
mod text_tools;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use monitor_core::{Fault, FaultKind};
use parking_lot::Mutex;

pub(crate) use message::BYTES_PER_TOKEN;
use message::estimated_tokens;
pub use message::{Call, Completion, Delta, Message, Request, ToolFormat, ToolSpec, Turn};
use provider::{Api, DEFAULT_PROVIDER, Provider};
pub(crate) use settings::given;
pub use settings::{ModelSettings, SettingsError};
pub use stream::ReplyStream;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// A local server is silent for minutes while it reads a long prompt. Whether a run has stalled is
/// for the supervisor to say, so this is only a backstop.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(3600);

/// How Ollama, llama.cpp, vLLM and OpenRouter say that a model cannot be given tools.
const NO_NATIVE_TOOLS: &[&str] = &[
    "does not support tools",
    "requires --jinja",
    "--enable-auto-tool-choice",
    "support tool use",
];

/// Every configured provider, behind one connection pool.
pub struct Models {
    client: reqwest::Client,
    providers: BTreeMap<String, Provider>,
    aliases: BTreeMap<String, String>,
    default_model: Option<String>,
    embeddings_model: Option<String>,
    context_tokens: usize,
    /// The context sizes that servers have stated, in tokens, by model.
    served_contexts: Mutex<HashMap<String, usize>>,
    /// The models that were found to have no native tool calls.
    text_only: Mutex<HashSet<String>>,
}

/// A model, and where it is served.
struct Target<'a> {
    provider: &'a Provider,
    /// The name that the provider knows.
    name: &'a str,
    /// `provider:name`.
    id: String,
}

impl Models {
    pub fn new(settings: &ModelSettings) -> Result<Self, SettingsError> {
        let client = reqwest::Client::builder()
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(SILENCE_TIMEOUT)
            .build()
            .map_err(|error| SettingsError::Client(http_kit::root_cause(error)))?;
        Ok(Self {
            client,
            providers: settings.read_providers()?,
            aliases: settings.read_aliases()?,
            default_model: given(settings.model.as_deref()).map(str::to_owned),
            embeddings_model: given(settings.embeddings_model.as_deref()).map(str::to_owned),
            context_tokens: settings.context_tokens,
            served_contexts: Mutex::default(),
            text_only: Mutex::default(),
        })
    }

    /// The `provider:model` that a name stands for. `None` is the default model.
    pub fn resolve(&self, model: Option<&str>) -> Result<String, Fault> {
        self.target(model).map(|target| target.id)
    }

    /// The embeddings model, if one is set.
    pub fn embeddings_model(&self) -> Option<&str> {
        self.embeddings_model.as_deref()
    }

    /// A model's context size: `wanted` or else the setting, unless its server has stated less.
    pub(crate) fn context_tokens(&self, model: Option<&str>, wanted: Option<usize>) -> usize {
        let id = self.resolve(model).unwrap_or_default();
        let served = self.served_contexts.lock().get(&id).copied();
        wanted.unwrap_or(self.context_tokens).min(served.unwrap_or(usize::MAX))
    }

    /// Asks, and waits for the whole reply.
    pub async fn complete(&self, request: Request<'_>) -> Result<Completion, Fault> {
        let mut reply = self.stream(request).await?;
        while reply.next().await?.is_some() {}
        reply.finish()
    }

    /// Asks, and gives the reply as it is written. Dropping it hangs up.
    pub async fn stream<'a>(&'a self, request: Request<'a>) -> Result<ReplyStream<'a>, Fault> {
        let target = self.target(request.model)?;
        if request.tool_format == ToolFormat::Native && !self.text_only.lock().contains(&target.id)
        {
            match self.send(&target, request).await {
                Ok(response) => return ReplyStream::open(self, target, request, response).await,
                Err(fault) if NO_NATIVE_TOOLS.iter().any(|words| fault.message.contains(words)) => {
                    tracing::info!(model = target.id, "the model has no tool calls; using text");
                    self.text_only.lock().insert(target.id.clone());
                }
                Err(fault) => return Err(fault),
            }
        }
        let (system, messages) = text_tools::render(request);
        let plain = Request { system: &system, messages: &messages, tools: &[], ..request };
        let response = self.send(&target, plain).await?;
        let request = Request { tool_format: ToolFormat::Text, ..request };
        ReplyStream::open(self, target, request, response).await
    }

    async fn send(&self, model: &Target<'_>, ask: Request<'_>) -> Result<reqwest::Response, Fault> {
        let (provider, client) = (model.provider, &self.client);
        match provider.api {
            Api::Chat => provider.post(client, "chat/completions", &chat::body(model, ask)).await,
            Api::Responses => {
                provider.post(client, "responses", &responses::body(model, ask)).await
            }
        }
    }

    fn target<'a>(&'a self, model: Option<&'a str>) -> Result<Target<'a>, Fault> {
        let model = given(model).or(self.default_model.as_deref());
        let mut model = model.ok_or_else(|| unset("FORGE_MODEL"))?;
        if let Some(alias) = model.strip_prefix("alias:") {
            let unknown = || unset(&format!("`{alias}` in FORGE_MODEL_ALIASES"));
            model = self.aliases.get(alias).ok_or_else(unknown)?;
        }
        // Only a configured name is a provider: `llama3.2:3b` is all model.
        let named =
            model.split_once(':').and_then(|(p, name)| Some((self.providers.get(p)?, name)));
        let (provider, name) = named.unwrap_or_else(|| (&self.providers[DEFAULT_PROVIDER], model));
        Ok(Target { provider, name, id: format!("{}:{name}", provider.name) })
    }
}

fn unset(setting: &str) -> Fault {
    Fault::new(FaultKind::Permanent, format!("no model is chosen: set {setting}"))
}
