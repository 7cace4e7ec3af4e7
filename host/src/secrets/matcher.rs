//! Finds a growing set of byte patterns in time linear in the haystack.
//!
//! An Aho-Corasick automaton finds a short anchor of each pattern, and the rest is then compared in place, so a
//! large secret costs no more states than a small one. Automata are immutable, so patterns are kept in tiers of
//! geometrically decreasing size, and each pattern is indexed a logarithmic number of times.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::{Arc, RwLock};

use aho_corasick::AhoCorasick;

const ANCHOR_LENGTH: usize = 16;
/// Comparisons allowed per haystack byte and tier. Only periodic patterns exceed it; the whole haystack then matches.
const COMPARISONS_PER_BYTE: usize = 64;

type Pattern = Arc<[u8]>;

#[derive(Default)]
pub struct Matcher(RwLock<Index>);

#[derive(Default)]
struct Index {
    patterns: HashSet<Pattern>,
    /// Indexed by the next search.
    pending: Vec<Pattern>,
    tiers: Vec<Tier>,
}

struct Tier {
    /// `None` if the automaton exceeds the library's size limit. The whole haystack then matches.
    automaton: Option<AhoCorasick>,
    /// By anchor index: the patterns that contain the anchor, each with its offset.
    candidates: Vec<Vec<(Pattern, usize)>>,
    pattern_count: usize,
}

impl Matcher {
    pub fn extend(&self, patterns: Vec<Vec<u8>>) {
        let mut index = self.0.write().unwrap();
        for pattern in patterns.into_iter().filter(|pattern| !pattern.is_empty()) {
            let pattern = Pattern::from(pattern);
            if index.patterns.insert(pattern.clone()) {
                index.pending.push(pattern);
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.read().unwrap().patterns.is_empty()
    }

    pub fn has_pattern(&self, pattern: &[u8]) -> bool {
        self.0.read().unwrap().patterns.contains(pattern)
    }

    pub fn is_match(&self, haystack: &[u8]) -> bool {
        !self.search(haystack, 1).is_empty()
    }

    /// Returns every match, overlapping ones included, in no particular order.
    pub fn find_matches(&self, haystack: &[u8]) -> Vec<Range<usize>> {
        self.search(haystack, usize::MAX)
    }

    fn search(&self, haystack: &[u8], max_matches: usize) -> Vec<Range<usize>> {
        if !self.0.read().unwrap().pending.is_empty() {
            self.0.write().unwrap().index_pending();
        }
        let mut matches = Vec::new();
        for tier in &self.0.read().unwrap().tiers {
            tier.search(haystack, max_matches, &mut matches);
            if matches.len() >= max_matches {
                break;
            }
        }
        matches
    }
}

impl Index {
    fn index_pending(&mut self) {
        let mut patterns = std::mem::take(&mut self.pending);
        if patterns.is_empty() {
            return;
        }
        while let Some(tier) = self.tiers.pop_if(|tier| tier.pattern_count <= 2 * patterns.len()) {
            patterns.extend(tier.candidates.into_iter().flatten().map(|(pattern, _)| pattern));
        }
        self.tiers.push(Tier::build(&patterns));
    }
}

impl Tier {
    fn build(patterns: &[Pattern]) -> Self {
        let mut anchors = HashMap::<&[u8], Vec<(Pattern, usize)>>::new();
        for pattern in patterns {
            let length = pattern.len().min(ANCHOR_LENGTH);
            let last_offset = pattern.len() - length;
            // An unused anchor keeps patterns with a common prefix, such as PEM keys, from sharing candidates.
            let is_unused = |offset: &usize| !anchors.contains_key(&pattern[*offset..*offset + length]);
            let offset = (0..last_offset).step_by(length).find(is_unused).unwrap_or(last_offset);
            anchors.entry(&pattern[offset..offset + length]).or_default().push((pattern.clone(), offset));
        }
        let (anchors, candidates): (Vec<_>, Vec<_>) = anchors.into_iter().unzip();
        Self { automaton: AhoCorasick::new(anchors).ok(), candidates, pattern_count: patterns.len() }
    }

    fn search(&self, haystack: &[u8], max_matches: usize, matches: &mut Vec<Range<usize>>) {
        let Some(automaton) = &self.automaton else { return matches.push(0..haystack.len()) };
        let mut comparison_count = 0;
        for anchor in automaton.find_overlapping_iter(haystack) {
            for (pattern, offset) in &self.candidates[anchor.pattern().as_usize()] {
                if let Some(start) = anchor.start().checked_sub(*offset)
                    && let Some(window) = haystack.get(start..start + pattern.len())
                {
                    let equal_count = window.iter().zip(&**pattern).take_while(|(left, right)| left == right).count();
                    comparison_count += equal_count;
                    if equal_count == pattern.len() {
                        matches.push(start..start + pattern.len());
                    }
                }
                comparison_count += 1;
                if matches.len() >= max_matches {
                    return;
                }
                if comparison_count > haystack.len().saturating_mul(COMPARISONS_PER_BYTE) {
                    return matches.push(0..haystack.len());
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_equal_a_naive_search() {
        let mut random = fastrand::Rng::with_seed(1);
        let haystack: Vec<u8> = (0..2000).map(|_| random.u8(b'a'..b'e')).collect();
        let (matcher, mut expected) = (Matcher::default(), HashSet::new());
        for _ in 0..100 {
            let (start, length) = (random.usize(..1900), random.usize(1..100));
            let mut pattern = haystack[start..start + length].to_vec();
            pattern[random.usize(..length)] = random.u8(b'a'..b'e');
            let starts = (0..=haystack.len() - length).filter(|start| haystack[*start..].starts_with(&pattern));
            expected.extend(starts.map(|start| start..start + length));
            matcher.extend(vec![pattern]);
            assert_eq!(HashSet::from_iter(matcher.find_matches(&haystack)), expected);
        }
    }

    #[test]
    fn tier_count_is_logarithmic_in_interleaved_additions() {
        let matcher = Matcher::default();
        for number in 0..1024 {
            let token = format!("a-common-prefix-of-every-token-{number:04}").into_bytes();
            assert!(!matcher.is_match(&token));
            matcher.extend(vec![token.clone()]);
            assert!(matcher.is_match(&token));
            assert!(matcher.0.read().unwrap().tiers.len() <= 10);
        }
        assert!(matcher.0.read().unwrap().tiers[0].pattern_count < 1024);
    }

    #[test]
    fn periodic_pattern_matches_whole_haystack_instead_of_taking_quadratic_time() {
        let matcher = Matcher::default();
        matcher.extend(vec![[vec![b'a'; 10_000], vec![b'b']].concat()]);
        assert_eq!(matcher.find_matches(&[b'a'; 20_000]), [Range { start: 0, end: 20_000 }]);
    }
}
