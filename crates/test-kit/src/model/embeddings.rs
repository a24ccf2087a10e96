//! Embeddings that need no model: texts are near each other when they share words.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use serde_json::{Value, json};

const DIMENSIONS: usize = 256;

pub(super) fn inputs(body: &Value) -> Vec<String> {
    let input = &body["input"];
    let texts = input.as_array().map_or(std::slice::from_ref(input), Vec::as_slice);
    texts.iter().filter_map(Value::as_str).map(str::to_owned).collect()
}

pub(super) fn answer(model: &Value, texts: &[String]) -> Value {
    let data = texts.iter().enumerate().map(
        |(index, text)| json!({ "object": "embedding", "index": index, "embedding": embed(text) }),
    );
    let tokens: usize = texts.iter().map(|text| text.len().div_ceil(4)).sum();
    json!({
        "object": "list",
        "model": model,
        "data": data.collect::<Vec<_>>(),
        "usage": { "prompt_tokens": tokens, "total_tokens": tokens },
    })
}

fn embed(text: &str) -> Vec<f32> {
    let hasher = BuildHasherDefault::<DefaultHasher>::default();
    let mut counts = vec![0.0_f32; DIMENSIONS];
    for word in text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()) {
        counts[hasher.hash_one(word.to_lowercase()) as usize % DIMENSIONS] += 1.0;
    }
    let length = counts.iter().map(|count| count * count).sum::<f32>().sqrt().max(1.0);
    counts.iter().map(|count| count / length).collect()
}
