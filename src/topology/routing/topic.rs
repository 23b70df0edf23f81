//! The binding keys of a topic exchange, as a trie of words in one flat map.

use smallvec::SmallVec;

use crate::ids::Name;
use crate::topology::Map;

const ROOT: u64 = 0;

#[derive(Clone)]
struct Node {
    id: u64,
    /// It was reached by `#`, so it takes any further word.
    loops: bool,
    /// The bindings whose key passes through or ends here.
    passing: u32,
    ending: u32,
    /// The key that ends here, while one does.
    pattern: Option<Name>,
}

/// Looks an edge up without owning its word. It hashes as the pair does.
#[derive(Hash)]
struct Edge<'a>(u64, &'a str);

impl equivalent::Equivalent<(u64, Name)> for Edge<'_> {
    fn equivalent(&self, (parent, word): &(u64, Name)) -> bool {
        self.0 == *parent && *self.1 == **word
    }
}

#[derive(Clone, Default)]
pub struct Patterns {
    edges: Map<(u64, Name), Node>,
    last_id: u64,
    /// The bindings with the empty key, which has no words.
    empty: u32,
}

fn words(key: &str) -> impl Iterator<Item = &str> {
    key.split('.').filter(|_| !key.is_empty())
}

impl Patterns {
    pub fn add(&mut self, pattern: &Name) {
        self.empty += u32::from(pattern.is_empty());
        let (mut parent, mut words) = (ROOT, words(pattern).peekable());
        while let Some(word) = words.next() {
            self.last_id += 1;
            let blank = Node { id: self.last_id, loops: word == "#", passing: 0, ending: 0, pattern: None };
            let node = self.edges.entry((parent, word.into())).or_insert(blank);
            node.passing += 1;
            if words.peek().is_none() {
                (node.ending, node.pattern) = (node.ending + 1, Some(pattern.clone()));
            }
            parent = node.id;
        }
    }

    pub fn remove(&mut self, pattern: &str) {
        self.empty -= u32::from(pattern.is_empty());
        let (mut parent, mut words) = (ROOT, words(pattern).peekable());
        while let Some(word) = words.next() {
            let edge = Edge(parent, word);
            let node = self.edges.get_mut(&edge).expect("the pattern was added");
            node.passing -= 1;
            if words.peek().is_none() {
                node.ending -= 1;
                node.pattern.take_if(|_| node.ending == 0);
            }
            parent = node.id;
            if node.passing == 0 {
                self.edges.remove(&edge);
            }
        }
    }

    /// Visits each pattern that matches, once. It follows all paths at once, so no key takes exponential time.
    pub fn matching(&self, key: &str, mut visit: impl FnMut(&str)) {
        if key.is_empty() && self.empty > 0 {
            visit("");
        }
        let root = Node { id: ROOT, loops: false, passing: 0, ending: 0, pattern: None };
        let (mut states, mut next) = (SmallVec::<[&Node; 8]>::new(), SmallVec::new());
        self.enter(Some(&root), &mut states);
        for word in words(key) {
            for state in states.drain(..) {
                self.enter(Some(state).filter(|state| state.loops), &mut next);
                self.enter(self.edges.get(&Edge(state.id, word)), &mut next);
                self.enter(self.edges.get(&Edge(state.id, "*")), &mut next);
            }
            next.sort_unstable_by_key(|node| node.id);
            next.dedup_by_key(|node| node.id);
            std::mem::swap(&mut states, &mut next);
        }
        states.iter().filter_map(|node| node.pattern.as_deref()).for_each(visit);
    }

    /// Adds a node, and those behind it that `#` reaches by matching no word.
    fn enter<'a>(&'a self, first: Option<&'a Node>, states: &mut SmallVec<[&'a Node; 8]>) {
        let onward = |node: &&'a Node| {
            (node.id == ROOT || node.passing > node.ending).then(|| self.edges.get(&Edge(node.id, "#")))?
        };
        states.extend(std::iter::successors(first, onward));
    }
}

#[cfg(test)]
pub(super) mod tests {
    use rand::prelude::*;

    use super::*;

    fn matches(pattern: &[&str], key: &[&str]) -> bool {
        match (pattern, key) {
            (["#", rest @ ..], _) => (0..=key.len()).any(|skipped| matches(rest, &key[skipped..])),
            ([word, pattern @ ..], [first, key @ ..]) => (*word == "*" || word == first) && matches(pattern, key),
            _ => pattern.is_empty() && key.is_empty(),
        }
    }

    pub fn is_match(pattern: &str, key: &str) -> bool {
        matches(&Vec::from_iter(words(pattern)), &Vec::from_iter(words(key)))
    }

    fn random_key(random: &mut StdRng) -> Name {
        let words = (0..random.random_range(0..5)).map(|_| *["a", "b", "", "*", "#"].choose(random).unwrap());
        words.collect::<Vec<_>>().join(".").into()
    }

    #[test]
    fn the_trie_agrees_with_the_definition_through_binds_and_unbinds() {
        let (mut random, mut patterns, mut bound) = (StdRng::seed_from_u64(5), Patterns::default(), Vec::new());
        for _ in 0..3000 {
            if bound.len() < random.random_range(1..60) {
                bound.push(random_key(&mut random));
                patterns.add(bound.last().unwrap());
            } else {
                patterns.remove(&bound.swap_remove(random.random_range(0..bound.len())));
            }
            let key = random_key(&mut random);
            let mut expected: Vec<_> = bound.iter().filter(|each| is_match(each, &key)).cloned().collect();
            expected.sort();
            expected.dedup();
            let mut found = Vec::<Name>::new();
            patterns.matching(&key, |pattern| found.push(pattern.into()));
            found.sort();
            assert_eq!(found, expected, "key {key:?}");
        }
        bound.iter().for_each(|pattern| patterns.remove(pattern));
        assert!(patterns.edges.is_empty());
    }

    #[test]
    fn many_hashes_do_not_take_exponential_time() {
        let (mut patterns, mut found) = (Patterns::default(), 0);
        patterns.add(&format!("{}z", "#.a.".repeat(60)).into());
        for last in ["y", "z"] {
            patterns.matching(&format!("{}{last}", "a.".repeat(120)), |_| found += 1);
        }
        assert_eq!(found, 1);
    }
}
