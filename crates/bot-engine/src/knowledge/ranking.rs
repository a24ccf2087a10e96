//! Orders candidates by the sum of several scores, each from 0 to 1.
//!
//! Ranks are not what is summed: the best of several chance matches on words would then weigh as
//! much as the best match on meaning.

use forge_repo::{bm25, stem, words};

use super::Hit;

/// BM25 among the candidates alone, since the scores of two indexes cannot be compared.
/// Each is a share of the most that the query could score.
pub(super) fn by_words(query: &str, hits: &[Hit]) -> Vec<f32> {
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

    let mean_length = lengths.iter().sum::<f32>().max(1.0) / hits.len() as f32;
    let mut scores = vec![0.0_f32; hits.len()];
    let mut most = f32::MIN_POSITIVE;
    for counts in counts {
        let holders = counts.iter().filter(|&&count| count > 0.0).count();
        let rarity = bm25::rarity(holders, hits.len());
        most += rarity;
        for ((score, count), length) in scores.iter_mut().zip(counts).zip(&lengths) {
            *score += rarity * bm25::density(count, length / mean_length);
        }
    }
    scores.into_iter().map(|score| score / most).collect()
}

/// Stretches figures to lie from 0 to 1, since each model's cosines have a range of their own.
/// A candidate without one gets 0.
pub(super) fn stretched(figures: &[Option<f32>]) -> Vec<f32> {
    let known = || figures.iter().flatten().copied();
    let (low, high) = (known().fold(f32::MAX, f32::min), known().fold(f32::MIN, f32::max));
    let stretch = |figure| if high > low { (figure - low) / (high - low) } else { 1.0 };
    figures.iter().map(|figure| figure.map_or(0.0, stretch)).collect()
}

/// The numbers of `count` candidates, the best first.
pub(super) fn best_first(count: usize, scores: &[Vec<f32>]) -> Vec<usize> {
    let total = |number: usize| scores.iter().map(|scores| scores[number]).sum::<f32>();
    let mut order: Vec<_> = (0..count).collect();
    order.sort_by(|&a, &b| total(b).total_cmp(&total(a)));
    order
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::knowledge::Origin;

    #[test]
    fn a_chance_word_does_not_outweigh_meaning() {
        let hits = ["Pay is due at noon", "Dogs are welcome"].map(|text| Hit {
            origin: Origin::Ingested,
            source: String::new(),
            heading: String::new(),
            text: text.into(),
        });
        let scores = [by_words("pets at work", &hits), stretched(&[Some(0.1), Some(0.4)])];
        assert_eq!(best_first(2, &scores[..1]), [0, 1]);
        assert_eq!(best_first(2, &scores), [1, 0]);
    }
}
