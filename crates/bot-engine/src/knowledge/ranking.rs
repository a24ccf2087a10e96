//! Orders candidates. A ranking is a list of their numbers, the best first.

use forge_repo::{stem, words};

use super::Hit;

/// BM25's usual constants.
const SATURATION: f32 = 1.2;
const LENGTH_WEIGHT: f32 = 0.75;
/// Reciprocal rank fusion's usual constant.
const RANK_DAMPING: f32 = 60.0;

/// BM25 among the candidates alone, since the scores of two indexes cannot be compared.
/// Those that share no word with the query are left out.
pub(super) fn by_words(query: &str, hits: &[Hit]) -> Vec<usize> {
    let mut terms: Vec<_> = words(query).map(|word| stem(&word).to_owned()).collect();
    terms.sort_unstable();
    terms.dedup();

    let mut counts = vec![vec![0.0_f32; hits.len()]; terms.len()];
    let mut lengths = vec![0.0_f32; hits.len()];
    for (number, hit) in hits.iter().enumerate() {
        for word in [&hit.source, &hit.heading, &hit.text].into_iter().flat_map(|it| words(it)) {
            lengths[number] += 1.0;
            if let Ok(term) = terms.binary_search_by(|term| term.as_str().cmp(stem(&word))) {
                counts[term][number] += 1.0;
            }
        }
    }

    let total = hits.len() as f32;
    let mean_length = lengths.iter().sum::<f32>().max(1.0) / total;
    let mut scores = vec![0.0_f32; hits.len()];
    for counts in counts {
        let holders = counts.iter().filter(|&&count| count > 0.0).count() as f32;
        let rarity = ((total - holders + 0.5) / (holders + 0.5)).ln_1p();
        for ((score, count), length) in scores.iter_mut().zip(counts).zip(&lengths) {
            let damping = SATURATION * (1.0 - LENGTH_WEIGHT + LENGTH_WEIGHT * length / mean_length);
            *score += rarity * count / (count + damping);
        }
    }
    best_first(scores.into_iter().enumerate().filter(|(_, score)| *score > 0.0))
}

/// Reciprocal rank fusion of `count` candidates. One that is in no ranking comes last.
pub(super) fn fuse(count: usize, rankings: &[Vec<usize>]) -> Vec<usize> {
    let mut scores = vec![0.0; count];
    for (rank, &number) in rankings.iter().flat_map(|ranking| ranking.iter().enumerate()) {
        scores[number] += 1.0 / (RANK_DAMPING + rank as f32);
    }
    best_first(scores.into_iter().enumerate())
}

pub(super) fn best_first(scores: impl Iterator<Item = (usize, f32)>) -> Vec<usize> {
    let mut scores: Vec<_> = scores.collect();
    scores.sort_by(|a, b| b.1.total_cmp(&a.1));
    scores.into_iter().map(|(number, _)| number).collect()
}
