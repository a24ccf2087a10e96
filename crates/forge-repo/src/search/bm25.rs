//! BM25's two factors. A passage scores their product for each term of the query.

/// How soon repeats stop counting.
const SATURATION: f32 = 1.2;
/// How much a passage's length is held against it.
const LENGTH_WEIGHT: f32 = 0.75;

/// The weight of a term that `holders` of all `passages` have.
pub fn rarity(holders: usize, passages: usize) -> f32 {
    let (holders, passages) = (holders as f32, passages as f32);
    ((passages - holders + 0.5) / (holders + 0.5)).ln_1p()
}

/// From 0 to 1: how much of that weight a passage earns. Its length is a multiple of the mean.
pub fn density(occurrences: f32, length: f32) -> f32 {
    occurrences / (occurrences + SATURATION * (1.0 - LENGTH_WEIGHT + LENGTH_WEIGHT * length))
}
