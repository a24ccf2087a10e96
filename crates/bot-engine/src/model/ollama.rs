//! Ollama cuts a prompt that its context cannot hold, and answers as if it had read it all. That
//! context is 4,096 tokens by default on most machines, and only Ollama's own API tells it.

use std::time::Duration;

use bot_client::read_json;
use monitor_core::{Fault, FaultKind};
use serde::Deserialize;

use super::{Models, Request, Target, estimated_tokens};

/// The `system_fingerprint` of its replies.
pub(super) const FINGERPRINT: &str = "fp_ollama";

const DEADLINE: Duration = Duration::from_secs(5);
const MAX_ANSWER_BYTES: usize = 1 << 20;

#[derive(Deserialize)]
struct Loaded {
    models: Vec<LoadedModel>,
}

#[derive(Deserialize)]
struct LoadedModel {
    name: String,
    context_length: usize,
}

impl Models {
    /// Fails if Ollama has cut the request. It is asked while it replies, when the model is loaded,
    /// and each time, since its setting can change while Forge runs.
    pub(super) async fn check_ollama_context(
        &self,
        target: &Target<'_>,
        request: Request<'_>,
    ) -> Result<(), Fault> {
        let asked = tokio::time::timeout(DEADLINE, self.ollama_context(target)).await;
        let Ok(Some(context)) = asked else { return Ok(()) };
        self.served_contexts.lock().insert(target.id.clone(), context);
        let tokens = estimated_tokens(request.bytes());
        if tokens <= context as u64 {
            return Ok(());
        }
        let message = format!(
            "the prompt has about {tokens} tokens, but Ollama runs `{}` with a context of \
             {context}; raise OLLAMA_CONTEXT_LENGTH",
            target.name
        );
        Err(Fault::new(FaultKind::ContextOverflow, message))
    }

    /// `None` from an old release, or through a gateway.
    async fn ollama_context(&self, Target { provider, name, .. }: &Target<'_>) -> Option<usize> {
        let response = provider.get(&self.client, "../api/ps").await.ok()?;
        let mut body = provider.read(response, MAX_ANSWER_BYTES).await.ok()?;
        let untagged = |name: &str| name.trim_end_matches(":latest").to_lowercase();
        let mut loaded = read_json::<Loaded>(&mut body).ok()?.models.into_iter();
        let model = loaded.find(|model| untagged(&model.name) == untagged(name))?;
        Some(model.context_length).filter(|&tokens| tokens > 0)
    }
}
