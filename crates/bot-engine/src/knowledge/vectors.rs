//! Embeddings on plain Postgres: a byte for each dimension, compared here by an exact scan.

use std::collections::HashMap;
use std::sync::Arc;

use jobs_store::{Embedding, Shelf, Store};
use parking_lot::Mutex;

use super::{Hit, KnowledgeError, Result};
use crate::{Meter, Models};

const FILL_BATCH: usize = 64;
const SCAN_PAGE: usize = 2000;
const MAX_CACHED: usize = 4096;

/// Signed bytes. A cosine ignores length, so no scale is kept.
#[derive(Debug, Clone, Default)]
pub(super) struct Vector(Vec<u8>);

pub(super) struct Vectors {
    store: Store,
    models: Arc<Models>,
    model: String,
    /// The vectors of the repo's passages that were lately found, by their text.
    cache: Mutex<HashMap<String, Vector>>,
}

impl Vector {
    fn new(floats: &[f32]) -> Self {
        let largest = floats.iter().fold(f32::MIN_POSITIVE, |largest, x| largest.max(x.abs()));
        Self(floats.iter().map(|x| ((x / largest * 127.0).round() as i8).cast_unsigned()).collect())
    }

    pub(super) fn cosine(&self, other: &Self) -> f32 {
        let dot = |a: &Self, b: &Self| {
            let signed = |byte: &u8| i64::from(byte.cast_signed());
            a.0.iter().zip(&b.0).map(|(a, b)| signed(a) * signed(b)).sum::<i64>() as f32
        };
        dot(self, other) / (dot(self, self) * dot(other, other)).sqrt().max(1.0)
    }
}

impl Vectors {
    pub(super) fn new(store: &Store, models: &Arc<Models>) -> Option<Self> {
        // With its provider, so that a change of either makes the stored vectors anew.
        let model = models.resolve(Some(models.embeddings_model()?));
        let model = model.inspect_err(|fault| tracing::warn!("{}", fault.message)).ok()?;
        Some(Self { store: store.clone(), models: models.clone(), model, cache: Mutex::default() })
    }

    /// Embeds about `limit` of the shelf's passages that lack a vector, and tells how many.
    pub(super) async fn fill(
        &self,
        shelf: Shelf<'_>,
        limit: usize,
        meter: &Meter,
    ) -> Result<usize> {
        let mut filled = 0;
        while filled < limit {
            let passages =
                self.store.newest_passages(shelf, Some(&self.model), 0, FILL_BATCH).await?;
            if passages.is_empty() {
                break;
            }
            let texts: Vec<_> = passages.iter().map(|it| input(&it.heading, &it.text)).collect();
            let texts: Vec<_> = texts.iter().map(String::as_str).collect();
            let embeddings = passages.iter().zip(self.embed(&texts, meter).await?);
            let embeddings =
                embeddings.map(|(it, Vector(vector))| Embedding { passage: it.id, vector });
            self.store.set_embeddings(&self.model, embeddings.collect()).await?;
            filled += passages.len();
            if passages.len() < FILL_BATCH {
                break;
            }
        }
        Ok(filled)
    }

    /// The vectors of a query and of the repo's passages that it found, from one call of the model.
    pub(super) async fn of_query(
        &self,
        query: &str,
        hits: &[Hit],
        meter: &Meter,
    ) -> Result<(Vector, Vec<Vector>)> {
        let texts: Vec<_> = hits.iter().map(|hit| input(&hit.heading, &hit.text)).collect();
        let known: Vec<_> = texts.iter().map(|text| self.cache.lock().get(text).cloned()).collect();
        let unknown = texts.iter().zip(&known).filter(|(_, vector)| vector.is_none());
        let asked: Vec<_> = [query].into_iter().chain(unknown.map(|(text, _)| &**text)).collect();
        let mut answered = self.embed(&asked, meter).await?.into_iter();
        let query = answered.next().unwrap_or_default();
        let vectors: Vec<_> =
            known.into_iter().filter_map(|it| it.or_else(|| answered.next())).collect();

        let mut cache = self.cache.lock();
        if cache.len() >= MAX_CACHED {
            cache.clear();
        }
        cache.extend(texts.into_iter().zip(vectors.iter().cloned()));
        Ok((query, vectors))
    }

    /// The ids of the shelf's passages that are nearest to the query, with their cosines.
    pub(super) async fn nearest(
        &self,
        shelf: Shelf<'_>,
        query: &Vector,
        limit: usize,
    ) -> Result<Vec<(i64, f32)>> {
        let (mut nearest, mut after) = (Vec::new(), 0);
        loop {
            let page = self.store.embeddings(shelf, &self.model, after, SCAN_PAGE).await?;
            let next = page.get(SCAN_PAGE - 1).map(|last| last.passage);
            nearest
                .extend(page.into_iter().map(|it| (it.passage, query.cosine(&Vector(it.vector)))));
            nearest.sort_by(|a, b| b.1.total_cmp(&a.1));
            nearest.truncate(limit);
            match next {
                Some(last) => after = last,
                None => return Ok(nearest),
            }
        }
    }

    async fn embed(&self, texts: &[&str], meter: &Meter) -> Result<Vec<Vector>> {
        let vectors = self.models.embed(texts, meter).await.map_err(KnowledgeError::Model)?;
        Ok(vectors.iter().map(|floats| Vector::new(floats)).collect())
    }
}

/// Only the first passage of a section holds its heading.
fn input(heading: &str, text: &str) -> String {
    if text.contains(heading) { text.to_owned() } else { format!("{heading}\n{text}") }
}
