//! The embeddings API.

use std::time::Duration;

use bot_client::read_json;
use monitor_core::{Fault, Usage};
use serde::Deserialize;
use serde_json::json;

use super::{Models, estimated_tokens, unset};
use crate::Meter;

const DEADLINE: Duration = Duration::from_secs(120);
const MAX_ANSWER_BYTES: usize = 32 << 20;

#[derive(Deserialize)]
struct Answer {
    data: Vec<Item>,
    usage: Option<Tokens>,
}

#[derive(Deserialize)]
struct Item {
    index: Option<usize>,
    embedding: Vec<f32>,
}

#[derive(Deserialize)]
struct Tokens {
    prompt_tokens: Option<u64>,
}

impl Models {
    /// One vector for each text, in order, from one request.
    pub async fn embed(&self, texts: &[&str], meter: &Meter) -> Result<Vec<Vec<f32>>, Fault> {
        let model = self.embeddings_model().ok_or_else(|| unset("FORGE_EMBEDDINGS_MODEL"))?;
        let target = self.target(Some(model))?;
        let (provider, request) =
            (target.provider, json!({ "model": target.name, "input": texts }));
        let asking = async {
            let response = provider.post(&self.client, "embeddings", &request).await?;
            provider.read(response, MAX_ANSWER_BYTES).await
        };
        let late = |_| provider.fault("embeddings took too long", Some(504));
        let mut body = tokio::time::timeout(DEADLINE, asking).await.map_err(late)??;
        let answer = read_json::<Answer>(&mut body).ok().filter(|it| it.data.len() == texts.len());
        let Some(Answer { mut data, usage }) = answer else {
            return Err(provider.fault("the answer is not one embedding for each text", None));
        };

        let reported = usage.and_then(|usage| usage.prompt_tokens).filter(|&tokens| tokens > 0);
        let input_tokens =
            reported.unwrap_or_else(|| estimated_tokens(texts.iter().map(|text| text.len()).sum()));
        let usage = Usage { input_tokens, estimated: reported.is_none(), ..Usage::default() };
        meter.charge(&target.id, usage);

        data.sort_by_key(|item| item.index);
        Ok(data.into_iter().map(|item| item.embedding).collect())
    }
}
