//! The rule that inside a crate no two modules import each other, directly or in a longer cycle.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::imports::{File, Import};

pub fn among_files(imports: &[Import]) -> Vec<String> {
    let mut graph = Graph::default();
    for import in imports {
        if shared_depth(import) > 0 {
            let from = import.from.module.join("::");
            let to = import.to.module.join("::");
            graph.add(from, to, import);
        }
    }
    graph.describe_cycles()
}

/// At each level, a child counts as one with everything under it. The parent's own file (mod.rs or
/// lib.rs) is one more sibling.
pub fn among_siblings(imports: &[Import]) -> Vec<String> {
    let mut graph = Graph::default();
    for import in imports {
        let depth = shared_depth(import);
        if depth > 0 {
            graph.add(
                sibling(&import.from, depth),
                sibling(&import.to, depth),
                import,
            );
        }
    }
    graph.describe_cycles()
}

/// The depth of the innermost module that holds both files. It is 0 for files of two crates.
fn shared_depth(import: &Import) -> usize {
    let pairs = import.from.module.iter().zip(&import.to.module);
    pairs.take_while(|(from, to)| from == to).count()
}

/// Names the part of the module at `depth` that holds the file.
fn sibling(file: &File, depth: usize) -> String {
    if file.module.len() == depth {
        return file.path.display().to_string();
    }
    file.module[..=depth].join("::")
}

struct Edge<'a> {
    from: String,
    to: String,
    /// One of the imports that make this edge.
    example: &'a Import,
}

#[derive(Default)]
struct Graph<'a> {
    edges_from: BTreeMap<String, Vec<Edge<'a>>>,
}

impl<'a> Graph<'a> {
    fn add(&mut self, from: String, to: String, example: &'a Import) {
        let edges = self.edges_from.entry(from.clone()).or_default();
        if !edges.iter().any(|edge| edge.to == to) {
            edges.push(Edge { from, to, example });
        }
    }

    /// Describes enough cycles to name every node that lies on one.
    fn describe_cycles(&self) -> Vec<String> {
        let mut descriptions = Vec::new();
        let mut named = BTreeSet::new();
        for start in self.edges_from.keys() {
            if named.contains(start) {
                continue;
            }
            let Some(cycle) = self.shortest_cycle(start) else {
                continue;
            };
            let mut heading = format!("cycle: {start}");
            let mut examples = String::new();
            for edge in cycle {
                named.insert(&edge.from);
                heading += &format!(" -> {}", edge.to);
                examples += &format!("\n    {}", edge.example);
            }
            descriptions.push(heading + &examples);
        }
        descriptions
    }

    /// Searches breadth first for a way from `start` back to it.
    fn shortest_cycle(&self, start: &str) -> Option<Vec<&Edge<'a>>> {
        let mut reached = BTreeSet::new();
        let mut queue = VecDeque::from([(start, Vec::new())]);
        while let Some((node, way)) = queue.pop_front() {
            let Some(edges) = self.edges_from.get(node) else {
                continue;
            };
            for edge in edges {
                let mut longer = way.clone();
                longer.push(edge);
                if edge.to == start {
                    return Some(longer);
                }
                if reached.insert(&edge.to) {
                    queue.push_back((&edge.to, longer));
                }
            }
        }
        None
    }
}
