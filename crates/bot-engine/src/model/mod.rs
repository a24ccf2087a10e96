//! The model client: streamed completions with tool calls, and embeddings.
//!
//! It retries nothing. A failure is a [`Fault`], whose kind tells the supervisor what can be done.

mod chat;
mod draft;
#[cfg(test)]
mod fuzz;
mod message;
mod provider;
mod responses;
mod settings;
mod stream;
mod text_tools;

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use bot_client::read_json;
use monitor_core::{Fault, FaultKind};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;

pub(crate) use message::BYTES_PER_TOKEN;
pub use message::{Call, Completion, Delta, Message, Request, ToolFormat, ToolSpec, Turn};
use provider::{Api, DEFAULT_PROVIDER, Provider};
pub(crate) use settings::given;
pub use settings::{ModelSettings, SettingsError};
pub use stream::ReplyStream;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// A local server is silent for minutes while it reads a long prompt. Whether a run has stalled is
/// for the supervisor to say, so this is only a backstop.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(3600);

const EMBEDDINGS_TIMEOUT: Duration = Duration::from_secs(120);
const EMBEDDINGS_BATCH: usize = 64;
const MAX_EMBEDDINGS_BYTES: usize = 32 << 20;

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

    pub(crate) fn context_tokens(&self) -> usize {
        self.context_tokens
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
                Ok(response) => return ReplyStream::open(target, request, response).await,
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
        ReplyStream::open(target, request, response).await
    }

    /// One vector for each text, in order.
    pub async fn embed(&self, texts: &[impl AsRef<str>]) -> Result<Vec<Vec<f32>>, Fault> {
        let model = self.embeddings_model().ok_or_else(|| unset("FORGE_EMBEDDINGS_MODEL"))?;
        let target = self.target(Some(model))?;
        let mut vectors = Vec::with_capacity(texts.len());
        for batch in texts.chunks(EMBEDDINGS_BATCH) {
            let batch: Vec<_> = batch.iter().map(AsRef::as_ref).collect();
            let answer =
                tokio::time::timeout(EMBEDDINGS_TIMEOUT, self.embed_batch(&target, &batch));
            let late = |_| target.provider.fault("embeddings took too long", Some(504));
            vectors.extend(answer.await.map_err(late)??);
        }
        Ok(vectors)
    }

    async fn embed_batch(
        &self,
        model: &Target<'_>,
        texts: &[&str],
    ) -> Result<Vec<Vec<f32>>, Fault> {
        #[derive(Deserialize)]
        struct Answer {
            data: Vec<Item>,
        }
        #[derive(Deserialize)]
        struct Item {
            index: Option<usize>,
            embedding: Vec<f32>,
        }

        let provider = model.provider;
        let request = json!({ "model": model.name, "input": texts });
        let response = provider.post(&self.client, "embeddings", &request).await?;
        let mut body = provider.read(response, MAX_EMBEDDINGS_BYTES).await?;
        let answer = read_json::<Answer>(&mut body).ok().filter(|a| a.data.len() == texts.len());
        let Some(Answer { mut data }) = answer else {
            return Err(provider.fault("the answer is not one embedding for each text", None));
        };
        data.sort_by_key(|item| item.index);
        Ok(data.into_iter().map(|item| item.embedding).collect())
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
