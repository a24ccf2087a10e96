//! The built-in full-text index, ranked by BM25.
//!
//! Documents are dealt into shards by their path, so a changed file costs the rebuilding of one
//! shard. A shard is built on first use, so a snapshot never waits for it.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::{Hit, SearchResults, bm25};
use crate::text::markdown::{self, Span};
use crate::text::words::{stem, words};
use crate::tree::Folder;
use crate::{Document, paths};

const SHARDS: usize = 32;
const MAX_QUERY_TERMS: usize = 64;

pub(crate) struct Index {
    shards: Vec<Arc<Shard>>,
}

struct Shard {
    documents: Vec<Arc<Document>>,
    table: OnceLock<Table>,
}

struct Table {
    passages: Box<[IndexedPassage]>,
    /// The hashes of the terms, in order.
    terms: Box<[u64]>,
    /// Where each term's postings start, and then where the last one's end.
    starts: Box<[u32]>,
    postings: Box<[Posting]>,
    total_length: usize,
}

struct IndexedPassage {
    document: u32,
    heading: Range<u32>,
    text: Range<u32>,
    /// In terms.
    length: u32,
}

/// A passage's number above four bits that count a term's occurrences in it. Postings are most of
/// the index's memory, and BM25 makes little of a sixteenth repeat.
#[derive(Clone, Copy)]
struct Posting(u32);

impl Posting {
    fn once_in(passage: usize) -> Self {
        Self((passage as u32) << 4 | 1)
    }

    fn count_repeat(&mut self) {
        self.0 += u32::from(self.0 & 15 < 15);
    }

    fn passage(self) -> usize {
        (self.0 >> 4) as usize
    }

    fn occurrences(self) -> f32 {
        (self.0 & 15) as f32
    }
}

impl Index {
    pub(crate) fn new(tree: &Arc<Folder>, previous: Option<&Self>) -> Self {
        let mut dealt = vec![Vec::new(); SHARDS];
        let mut linked = HashSet::new();
        for file in tree.all_files() {
            let is_repeat = file.target.as_deref().is_some_and(|target| {
                tree.file(target).is_some_and(|it| it.document().is_some())
                    || !linked.insert(target)
            });
            if let Some(document) = file.document().filter(|_| !is_repeat) {
                dealt[hash(file.path()) as usize % SHARDS].push(document.clone());
            }
        }
        let shard = |(number, documents): (usize, Vec<Arc<Document>>)| {
            let known = previous.map(|index| &index.shards[number]).filter(|known| {
                known.documents.iter().map(Arc::as_ptr).eq(documents.iter().map(Arc::as_ptr))
            });
            known.cloned().unwrap_or_else(|| Arc::new(Shard { documents, table: OnceLock::new() }))
        };
        Self { shards: dealt.into_iter().enumerate().map(shard).collect() }
    }

    /// Builds one shard that is not built yet, and tells whether there was one.
    pub(crate) fn build_next(&self) -> bool {
        // Searches build from the front, so one that arrives early shares the work.
        let unbuilt = self.shards.iter().rfind(|shard| shard.table.get().is_none());
        unbuilt.map(|shard| shard.table()).is_some()
    }

    pub(super) fn search(&self, query: &str, offset: usize, limit: usize) -> SearchResults {
        let tables: Vec<_> = self.shards.iter().map(|shard| shard.table()).collect();
        let passages: usize = tables.iter().map(|table| table.passages.len()).sum();
        let total_length: usize = tables.iter().map(|table| table.total_length).sum();
        let mean_length = total_length as f32 / passages as f32;
        let mut seen = HashSet::new();
        let distinct = terms(query).filter(|&term| seen.insert(term)).take(MAX_QUERY_TERMS);
        let weigh = |term| {
            let holders = tables.iter().map(|it| it.postings(term).len()).sum();
            (term, bm25::rarity(holders, passages))
        };
        let weighted: Vec<_> = distinct.map(weigh).collect();

        let mut matches = Vec::new();
        for (shard, table) in tables.iter().enumerate() {
            let scores = table.scores(&weighted, mean_length).into_iter().enumerate();
            let matching = scores.filter(|&(_, score)| score > 0.0);
            matches.extend(matching.map(|(passage, score)| (score, shard, passage)));
        }
        let total = matches.len();
        let best_first = |a: &(f32, usize, usize), b: &(f32, usize, usize)| {
            b.0.total_cmp(&a.0).then_with(|| (a.1, a.2).cmp(&(b.1, b.2)))
        };
        let wanted = offset.saturating_add(limit);
        if wanted < total {
            matches.select_nth_unstable_by(wanted, best_first);
            matches.truncate(wanted);
        }
        matches.sort_unstable_by(best_first);
        let page = matches.into_iter().skip(offset);
        let hits = page.map(|(_, shard, passage)| self.shards[shard].hit(passage)).collect();
        SearchResults { hits, total, ..SearchResults::default() }
    }
}

impl Shard {
    fn table(&self) -> &Table {
        self.table.get_or_init(|| Table::new(&self.documents))
    }

    fn hit(&self, passage: usize) -> Hit {
        let passage = &self.table().passages[passage];
        let document = &self.documents[passage.document as usize];
        let cut =
            |range: &Range<u32>| document.text()[range.start as usize..range.end as usize].into();
        Hit {
            path: document.path().into(),
            heading: cut(&passage.heading),
            text: cut(&passage.text),
        }
    }
}

impl Table {
    fn new(documents: &[Arc<Document>]) -> Self {
        let mut passages = Vec::new();
        let mut by_term = HashMap::<u64, Vec<Posting>>::new();
        for (number, document) in (0..).zip(documents) {
            // A file's path counts towards its first passage, so "billing spec" finds Billing/Spec.md.
            let mut path = paths::markdown_stem(document.path());
            for Span { heading, text } in spans(document) {
                let (passage, mut length) = (passages.len(), 0);
                let parts = [&document.text()[heading.clone()], &document.text()[text.clone()]];
                for term in parts.into_iter().chain(path.take()).flat_map(terms) {
                    length += 1;
                    let postings = by_term.entry(term).or_default();
                    match postings.last_mut().filter(|last| last.passage() == passage) {
                        Some(last) => last.count_repeat(),
                        None => postings.push(Posting::once_in(passage)),
                    }
                }
                passages.push(IndexedPassage {
                    document: number,
                    heading: heading.start as u32..heading.end as u32,
                    text: text.start as u32..text.end as u32,
                    length,
                });
            }
        }

        let mut by_term = Vec::from_iter(by_term);
        by_term.sort_unstable_by_key(|(term, _)| *term);
        let (terms, postings): (Vec<_>, Vec<_>) = by_term.into_iter().unzip();
        let ends = postings.iter().scan(0, |end, of_term| {
            *end += of_term.len() as u32;
            Some(*end)
        });
        Self {
            total_length: passages.iter().map(|passage| passage.length as usize).sum(),
            passages: passages.into(),
            terms: terms.into(),
            starts: [0].into_iter().chain(ends).collect(),
            postings: postings.concat().into(),
        }
    }

    fn postings(&self, term: u64) -> &[Posting] {
        match self.terms.binary_search(&term) {
            Ok(at) => &self.postings[self.starts[at] as usize..self.starts[at + 1] as usize],
            Err(_) => &[],
        }
    }

    fn scores(&self, weighted_terms: &[(u64, f32)], mean_length: f32) -> Vec<f32> {
        let mut scores = vec![0.0; self.passages.len()];
        for &(term, weight) in weighted_terms {
            for posting in self.postings(term) {
                let length = self.passages[posting.passage()].length as f32 / mean_length;
                scores[posting.passage()] += weight * bm25::density(posting.occurrences(), length);
            }
        }
        scores
    }
}

/// The passages of the frontmatter, where a skill has its description, and then of the body.
fn spans(document: &Document) -> impl Iterator<Item = Span> {
    let body_start = document.text().len() - document.body().len();
    let is_fence = |c: char| c == '-' || c.is_whitespace();
    let fields = document.text()[..body_start].trim_end_matches(is_fence);
    let fields_start = fields.len() - fields.trim_start_matches(is_fence).len();
    [fields_start..fields.len(), body_start..document.text().len()].into_iter().flat_map(|part| {
        let shift = move |range: Range<usize>| part.start + range.start..part.start + range.end;
        let spans = markdown::spans(&document.text()[part]).into_iter();
        spans.map(move |span| Span { heading: shift(span.heading), text: shift(span.text) })
    })
}

fn terms(text: &str) -> impl Iterator<Item = u64> {
    words(text).map(|word| hash(stem(&word)))
}

fn hash(text: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    text.hash(&mut hasher);
    hasher.finish()
}
