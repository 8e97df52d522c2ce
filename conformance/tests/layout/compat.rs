//! The rule that a crate's compat.rs keeps old names for outside users, and nothing of ours uses them.

use std::path::Path;

use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};

use crate::imports::Import;
use crate::module;
use crate::sources::Sources;

fn is_compat(file: &Path) -> bool {
    file.ends_with("compat.rs")
}

/// An old path counts even if it only leads through compat.rs to a name that is defined elsewhere.
pub fn importers(imports: &[Import]) -> Vec<String> {
    let mut faults = Vec::new();
    for import in imports {
        if is_compat(&import.from.path) {
            continue;
        }
        if is_compat(&import.to.path) {
            faults.push(format!("{import}: use today's name"));
        } else if let Some(compat) = import.through.iter().find(|file| is_compat(file)) {
            faults.push(format!(
                "{import} through {}: use today's path",
                compat.display()
            ));
        }
    }
    faults
}

/// The compiler finds what an import does not show, such as an old method, unless it is silenced.
pub fn silenced_warnings(sources: &Sources) -> Vec<String> {
    let mut faults = Vec::new();
    for file in sources.files() {
        if is_compat(file) {
            continue;
        }
        let mut search = SilencerSearch::default();
        search.visit_file(&sources.parse(file));
        if search.found {
            faults.push(format!(
                "{} allows or expects `deprecated`: only compat.rs and re-exports from it may",
                file.display()
            ));
        }
    }
    faults
}

#[derive(Default)]
struct SilencerSearch {
    found: bool,
}

impl Visit<'_> for SilencerSearch {
    fn visit_item_use(&mut self, line: &syn::ItemUse) {
        if !module::leaves(line).iter().all(is_reexport_from_compat) {
            visit::visit_item_use(self, line);
        }
    }

    fn visit_meta_list(&mut self, list: &syn::MetaList) {
        let can_silence = ["allow", "expect", "cfg_attr"]
            .iter()
            .any(|name| list.path.is_ident(name));
        if can_silence && names_deprecated(list.tokens.clone()) {
            self.found = true;
        }
    }
}

fn is_reexport_from_compat(leaf: &module::Use) -> bool {
    leaf.is_reexport && leaf.path.iter().any(|name| name == "compat")
}

fn names_deprecated(tokens: TokenStream) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Ident(name) => name == "deprecated",
        TokenTree::Group(group) => names_deprecated(group.stream()),
        _ => false,
    })
}
