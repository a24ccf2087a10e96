//! Compares names, exactly or forgivingly.

use std::cmp::Reverse;
use std::collections::HashMap;

use unicode_normalization::UnicodeNormalization;

use crate::words;

const MAX_NAME_BYTES: usize = 256;

/// A name with its letter case and Unicode normal form taken out.
pub fn fold(name: &str) -> String {
    if name.is_ascii() {
        return name.to_ascii_lowercase();
    }
    // Going through upper case makes "ß" equal "SS", and both of Greek's sigmas the same.
    let lower = name.nfkd().flat_map(char::to_lowercase);
    lower.flat_map(char::to_uppercase).flat_map(char::to_lowercase).nfc().collect()
}

/// Whether two names differ at most in letter case, normal form, spaces, hyphens and underscores.
pub fn same_name(a: &str, b: &str) -> bool {
    key(a) == key(b)
}

/// What [`same_name`] compares.
pub(crate) fn key(name: &str) -> String {
    let is_separator = |c: char| c.is_whitespace() || "-_‐–—".contains(c);
    fold(name).split(is_separator).filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" ")
}

/// As much of a name as a skill keeps, and as is matched fuzzily.
pub(crate) fn bounded(name: &str) -> &str {
    &name[..name.floor_char_boundary(MAX_NAME_BYTES)]
}

/// Finds items by a part of their name, mistyped or not. Items are numbered by the caller.
#[derive(Default)]
pub(crate) struct FuzzyNames {
    names: Vec<Name>,
    /// Each distinct word, so that a query's word is compared with it only once.
    vocabulary: Vec<Word>,
}

struct Name {
    item: usize,
    /// Its words, run together.
    joined: Box<str>,
    /// Positions in the vocabulary.
    words: Box<[usize]>,
    pairs: u128,
}

struct Word {
    text: Box<str>,
    letters: u128,
}

/// How far a name is from a query. The order of the variants is their rank.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Distance {
    Same,
    Prefix,
    Part,
    /// Every word of the query resembles one of the name, at this total cost.
    Words(usize),
}

impl FuzzyNames {
    pub(crate) fn new<'a>(names: impl Iterator<Item = (usize, &'a str)>) -> Self {
        let mut this = Self::default();
        let mut positions = HashMap::new();
        for (item, name) in names {
            let position = |word| {
                *positions.entry(word).or_insert_with_key(|word: &std::borrow::Cow<'_, str>| {
                    this.vocabulary.push(Word::new(word));
                    this.vocabulary.len() - 1
                })
            };
            let joined: String = words(name).collect();
            let words = words(name).map(position).collect();
            this.names.push(Name { item, pairs: pairs(&joined), joined: joined.into(), words });
        }
        this
    }

    /// The items that match, best first. One with several names may come more than once.
    pub(crate) fn find(&self, query: &str) -> Vec<usize> {
        let joined: String = words(query).collect();
        if joined.is_empty() {
            return Vec::new();
        }
        let costs: Vec<Vec<Option<u8>>> = words(query)
            .map(|word| Word::new(&word))
            .map(|typed| self.vocabulary.iter().map(|word| typed.cost(word)).collect())
            .collect();
        let wanted_pairs = pairs(&joined);
        let distance = |name: &Name| {
            if wanted_pairs & !name.pairs == 0 && name.joined.contains(&joined) {
                return Some(match name.joined.strip_prefix(&joined) {
                    Some("") => Distance::Same,
                    Some(_) => Distance::Prefix,
                    None => Distance::Part,
                });
            }
            let cheapest = |costs: &Vec<Option<u8>>| {
                name.words.iter().filter_map(|&word| costs[word]).min().map(usize::from)
            };
            costs.iter().map(cheapest).sum::<Option<_>>().map(Distance::Words)
        };
        let mut found: Vec<_> = (self.names.iter())
            .filter_map(|name| Some((distance(name)?, name.joined.len(), name.item)))
            .collect();
        if found.is_empty() {
            // The typo may be in the spaces: "projectautomaton".
            let near = self.by_edits(&joined, |_| true).into_iter();
            let allowed = allowed_typos(&joined);
            return near.filter(|&(edits, _)| edits <= allowed).map(|(_, item)| item).collect();
        }
        found.sort_unstable();
        found.into_iter().map(|(.., item)| item).collect()
    }

    /// The wanted items that come closest, however far that is, best first.
    pub(crate) fn nearest(&self, query: &str, wanted: impl Fn(usize) -> bool) -> Vec<usize> {
        let mut found = self.find(query);
        found.retain(|&item| wanted(item));
        if found.is_empty() {
            let near = self.by_edits(&words(query).collect::<String>(), wanted);
            found.extend(near.into_iter().map(|(_, item)| item));
        }
        found
    }

    /// Edit distances and items, for the few names that share most pairs of letters with `joined`.
    fn by_edits(&self, joined: &str, wanted: impl Fn(usize) -> bool) -> Vec<(usize, usize)> {
        const SHORTLIST: usize = 24;
        let typed = pairs(joined);
        let mut names: Vec<_> = self.names.iter().filter(|name| wanted(name.item)).collect();
        if names.len() > SHORTLIST {
            names.select_nth_unstable_by_key(SHORTLIST, |name| {
                let either = (typed | name.pairs).count_ones().max(1);
                (Reverse((typed & name.pairs).count_ones() * 1000 / either), name.item)
            });
            names.truncate(SHORTLIST);
        }
        let edits = |name: &Name| (strsim::osa_distance(joined, &name.joined), name.item);
        let mut near: Vec<_> = names.into_iter().map(edits).collect();
        near.sort_unstable();
        near
    }
}

impl Word {
    fn new(text: &str) -> Self {
        let letters = text.chars().fold(0, |set, letter| set | 1 << (u32::from(letter) % 128));
        Self { text: text.into(), letters }
    }

    /// What it costs to take this typed word for `word`, or for the start of it.
    fn cost(&self, word: &Self) -> Option<u8> {
        let (typed, allowed) = (&*self.text, allowed_typos(&self.text));
        if (self.letters & !word.letters).count_ones() as usize > allowed {
            return None;
        }
        if let Some(rest) = word.text.strip_prefix(typed) {
            return Some(u8::from(!rest.is_empty()));
        }
        if typed.len() >= 3 && word.text.contains(typed) {
            return Some(2);
        }
        if allowed == 0 || word.text.len() + 2 * allowed < typed.len() {
            return None;
        }
        let edits = strsim::osa_distance(typed, &word.text);
        if edits <= allowed {
            return Some(3 * edits as u8);
        }
        let start = &word.text[..word.text.floor_char_boundary(typed.len())];
        (typed.len() >= 5 && strsim::osa_distance(typed, start) == 1).then_some(5)
    }
}

/// A number with one digit changed is another number, not a typo.
fn allowed_typos(word: &str) -> usize {
    match word.chars().filter(|c| !c.is_numeric()).count() {
        0..3 => 0,
        3..7 => 1,
        _ => 2,
    }
}

/// The pairs of neighbouring bytes, hashed into a set.
fn pairs(text: &str) -> u128 {
    let bit = |pair: &[u8]| 1 << ((u32::from(pair[0]) * 37 + u32::from(pair[1])) % 128);
    text.as_bytes().windows(2).fold(0, |set: u128, pair| set | bit(pair))
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAMES: [&str; 6] =
        ["Project_Automation", "code-review", "Review", "Café Menu", "pdf", "Launch 2027"];

    #[track_caller]
    fn check(query: &str, expected: &[&str]) {
        let found = FuzzyNames::new(NAMES.into_iter().enumerate()).find(query);
        assert_eq!(found.into_iter().map(|item| NAMES[item]).collect::<Vec<_>>(), expected);
    }

    #[test]
    fn find_forgives_typos_separators_and_order() {
        for query in [
            "project automation",
            "PROJECT-AUTO",
            "automation project",
            "projcet automaton",
            "projectautomaton",
            "atuomat",
            "tomat",
        ] {
            check(query, &["Project_Automation"]);
        }
        check("review", &["Review", "code-review"]);
        check("reveiw", &["Review", "code-review"]);
        check("cafe", &["Café Menu"]);
        check("pfd", &["pdf"]);
    }

    #[test]
    fn find_invents_nothing() {
        for query in ["zebra", "2028", "--", ""] {
            check(query, &[]);
        }
    }

    #[test]
    fn names_ignore_case_and_normal_form_but_not_accents() {
        assert!(same_name("ÉTÉ_Straße", "e\u{301}te\u{301} STRASSE"));
        assert!(!same_name("été", "ete"));
        assert!(!same_name("C++", "C#"));
    }
}
