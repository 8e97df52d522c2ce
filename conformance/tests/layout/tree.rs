//! The modules of the product's crates, found by following `mod` lines from each crate's root.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use syn::{Attribute, Item, ItemMod};

use crate::crates;
use crate::module::{Module, Segments};
use crate::sources::Sources;

pub struct Tree {
    /// A key starts with the crate's directory: `["ipam", "store", "lease"]`.
    pub modules: BTreeMap<Segments, Module>,
}

/// Where a module is written.
#[derive(Clone)]
struct Place {
    path: Segments,
    file: PathBuf,
    file_module: Segments,
    /// The directory that holds its children's files.
    directory: PathBuf,
}

impl Tree {
    pub fn parse(sources: &Sources) -> Self {
        let mut tree = Self {
            modules: BTreeMap::new(),
        };
        for name in crates::PRODUCT {
            let directory = Path::new(name).join("src");
            let roots = [directory.join("lib.rs"), directory.join("main.rs")];
            let Some(file) = roots.into_iter().find(|file| sources.has(file)) else {
                continue;
            };
            let path = vec![name.to_owned()];
            let place = Place {
                file_module: path.clone(),
                path,
                file,
                directory,
            };
            tree.add_module(sources, &place, &sources.parse(&place.file).items);
        }
        tree
    }

    pub fn has(&self, path: &[&str]) -> bool {
        self.modules.keys().any(|known| known == path)
    }

    fn add_module(&mut self, sources: &Sources, place: &Place, items: &[Item]) {
        let mut module = Module {
            file: place.file.clone(),
            file_module: place.file_module.clone(),
            ..Module::default()
        };
        for item in items {
            match item {
                Item::Mod(child) if child.attrs.iter().any(is_cfg_test) => {}
                Item::Mod(child) => self.add_child(sources, place, child),
                _ => module.add_item(item),
            }
        }
        self.modules.insert(place.path.clone(), module);
    }

    fn add_child(&mut self, sources: &Sources, parent: &Place, child: &ItemMod) {
        let name = child.ident.to_string();
        let mut place = parent.clone();
        // The module `r#static` is in static.rs.
        place.directory.push(name.trim_start_matches("r#"));
        place.path.push(name);
        if let Some((_, items)) = &child.content {
            self.add_module(sources, &place, items);
            return;
        }

        assert!(
            !child
                .attrs
                .iter()
                .any(|attribute| attribute.path().is_ident("path")),
            "{}: #[path] hides where a module is; put its file in the usual place",
            parent.file.display()
        );
        place.file = place.directory.join("mod.rs");
        if !sources.has(&place.file) {
            place.file = place.directory.with_extension("rs");
        }
        place.file_module = place.path.clone();
        self.add_module(sources, &place, &sources.parse(&place.file).items);
    }
}

fn is_cfg_test(attribute: &Attribute) -> bool {
    match &attribute.meta {
        syn::Meta::List(list) => list.path.is_ident("cfg") && list.tokens.to_string() == "test",
        _ => false,
    }
}
