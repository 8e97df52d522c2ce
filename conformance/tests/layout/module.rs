//! What the text of one module says: the names that it defines, and the paths that it writes.

use std::collections::BTreeSet;
use std::path::PathBuf;

use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Attribute, Item, UseTree, Visibility};

/// The segments of a path: `crate::store::Lease` has three.
pub type Segments = Vec<String>;

/// One leaf of a `use` line.
pub struct Use {
    pub path: Segments,
    /// The name that it binds. A glob has none.
    pub name: Option<String>,
    pub is_reexport: bool,
}

#[derive(Default)]
pub struct Module {
    pub file: PathBuf,
    /// The module that the whole file is. For an inline module, that is an ancestor.
    pub file_module: Segments,
    pub definitions: BTreeSet<String>,
    /// A macro that is called among the items may define any name.
    pub calls_item_macro: bool,
    /// The `use` lines of its functions count as the module's own.
    pub uses: Vec<Use>,
    /// The paths outside `use` lines.
    pub inline_paths: BTreeSet<Segments>,
    pub variables: BTreeSet<String>,
}

impl Module {
    /// Takes in one of the module's items, which is not a child module.
    pub fn add_item(&mut self, item: &Item) {
        if let Some(name) = defined_name(item) {
            self.definitions.insert(name.to_string());
        } else if matches!(item, Item::Macro(_)) {
            self.calls_item_macro = true;
        }
        self.visit_item(item);
    }

    /// A macro's arguments have no syntax tree, so this takes every `a::b::c` in them for a path.
    fn add_paths_in(&mut self, tokens: TokenStream) {
        let mut path = Segments::new();
        let mut punctuation = String::new();
        for token in tokens {
            match token {
                TokenTree::Punct(mark) => {
                    punctuation.push(mark.as_char());
                    continue;
                }
                TokenTree::Ident(name) if punctuation == "::" => path.push(name.to_string()),
                TokenTree::Ident(name) => {
                    self.inline_paths.insert(std::mem::take(&mut path));
                    let is_field_or_method = punctuation == "." || punctuation == "?.";
                    if !is_field_or_method {
                        path.push(name.to_string());
                    }
                }
                TokenTree::Group(group) => self.add_paths_in(group.stream()),
                TokenTree::Literal(_) => {}
            }
            punctuation.clear();
        }
        self.inline_paths.insert(path);
    }

    /// serde names functions and types in strings, as in `default = "crate::mtu::usual"`.
    fn add_paths_in_serde_attribute(&mut self, tokens: TokenStream) {
        let mut key = String::new();
        for token in tokens {
            match token {
                TokenTree::Ident(name) => key = name.to_string(),
                TokenTree::Literal(text) if key == "with" => {
                    self.add_quoted_path(&format!("{text}::deserialize"));
                }
                TokenTree::Literal(text) if !["rename", "alias", "tag"].contains(&key.as_str()) => {
                    self.add_quoted_path(&text.to_string());
                }
                _ => {}
            }
        }
    }

    fn add_quoted_path(&mut self, text: &str) {
        if let Ok(tokens) = text.replace('"', "").parse() {
            self.add_paths_in(tokens);
        }
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, line: &syn::ItemUse) {
        self.uses.extend(leaves(line));
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let names = path.segments.iter().map(|part| part.ident.to_string());
        self.inline_paths.insert(names.collect());
        visit::visit_path(self, path);
    }

    fn visit_pat_ident(&mut self, pattern: &syn::PatIdent) {
        let name = pattern.ident.to_string();
        // A pattern with a capital is a constant or a variant.
        if !name.starts_with(char::is_uppercase) {
            self.variables.insert(name);
        }
        visit::visit_pat_ident(self, pattern);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.add_paths_in(call.tokens.clone());
    }

    fn visit_attribute(&mut self, attribute: &Attribute) {
        if let syn::Meta::List(list) = &attribute.meta
            && list.path.is_ident("serde")
        {
            self.add_paths_in_serde_attribute(list.tokens.clone());
        }
    }

    /// The path in `pub(in crate::store)` imports nothing.
    fn visit_visibility(&mut self, _: &Visibility) {}
}

/// Splits `use a::{b, c::*}` into `a::b` and `a::c::*`.
pub fn leaves(line: &syn::ItemUse) -> Vec<Use> {
    let is_reexport = !matches!(line.vis, Visibility::Inherited);
    let mut leaves = Vec::new();
    let mut pending = vec![(Segments::new(), &line.tree)];
    while let Some((mut path, tree)) = pending.pop() {
        let name = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                pending.push((path, &step.tree));
                continue;
            }
            UseTree::Group(group) => {
                for branch in &group.items {
                    pending.push((path.clone(), branch));
                }
                continue;
            }
            UseTree::Name(leaf) => {
                if leaf.ident != "self" {
                    path.push(leaf.ident.to_string());
                }
                path.last().cloned()
            }
            UseTree::Rename(leaf) => {
                path.push(leaf.ident.to_string());
                Some(leaf.rename.to_string())
            }
            UseTree::Glob(_) => None,
        };
        leaves.push(Use {
            path,
            name,
            is_reexport,
        });
    }
    leaves
}

fn defined_name(item: &Item) -> Option<&syn::Ident> {
    match item {
        Item::Const(item) => Some(&item.ident),
        Item::Enum(item) => Some(&item.ident),
        Item::Fn(item) => Some(&item.sig.ident),
        Item::Macro(item) => item.ident.as_ref(),
        Item::Static(item) => Some(&item.ident),
        Item::Struct(item) => Some(&item.ident),
        Item::Trait(item) => Some(&item.ident),
        Item::Type(item) => Some(&item.ident),
        Item::Union(item) => Some(&item.ident),
        _ => None,
    }
}
