//! Which file imports which. A re-export is no import: its users import the defining file.

use std::fmt;
use std::path::PathBuf;

use crate::module::{Module, Segments};
use crate::resolve::{Kind, Resolver, Target};
use crate::tree::Tree;

/// A source file, and the module that it is.
pub struct File {
    pub path: PathBuf,
    pub module: Segments,
}

pub struct Import {
    pub from: File,
    pub to: File,
    /// The path as `from` writes it.
    pub written: String,
    /// The files that the path leads through.
    pub through: Vec<PathBuf>,
}

impl fmt::Display for Import {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let from = self.from.path.display();
        let to = self.to.path.display();
        write!(f, "{from} imports `{}` from {to}", self.written)
    }
}

pub fn find(tree: &Tree) -> Vec<Import> {
    let mut imports = Vec::new();
    for (scope, module) in &tree.modules {
        for (path, target) in targets_of(tree, scope, module) {
            let defining = &tree.modules[&target.module];
            if defining.file != module.file {
                imports.push(Import {
                    from: file_of(module),
                    to: file_of(defining),
                    written: path.join("::"),
                    through: target.through,
                });
            }
        }
    }
    imports
}

/// Everything of ours that a module uses, each with the path that names it.
fn targets_of(tree: &Tree, scope: &[String], module: &Module) -> Vec<(Segments, Target)> {
    let mut resolver = Resolver::new(tree);
    let mut found = Vec::new();
    for line in &module.uses {
        if line.is_reexport {
            continue;
        }
        let is_glob = line.name.is_none();
        for target in resolver.resolve(scope, &line.path) {
            // `use crate::store` only shortens the inline paths, which say what is taken from it.
            // A glob can bring in a trait that no path names.
            if target.kind == Kind::Item || (target.kind == Kind::Module && is_glob) {
                found.push((line.path.clone(), target));
            }
        }
    }
    for path in &module.inline_paths {
        if path.len() == 1 && module.variables.contains(&path[0]) {
            continue;
        }
        for target in resolver.resolve(scope, path) {
            if target.kind == Kind::Item {
                found.push((path.clone(), target));
            }
        }
    }
    found
}

fn file_of(module: &Module) -> File {
    File {
        path: module.file.clone(),
        module: module.file_module.clone(),
    }
}
