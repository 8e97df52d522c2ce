//! Follows a path through modules and `use` lines to where its name is defined.

use std::path::PathBuf;

use crate::module::Segments;
use crate::tree::Tree;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Module,
    Item,
    /// The name belongs to a crate that is not ours.
    Foreign,
}

/// What a path names. It can name two things at once, such as a module and a function.
#[derive(Clone)]
pub struct Target {
    pub kind: Kind,
    /// The module itself, or the one that defines the item.
    pub module: Segments,
    /// The files in which a name was looked up on the way.
    pub through: Vec<PathBuf>,
}

impl Target {
    fn new(kind: Kind, module: &[String]) -> Self {
        Self {
            kind,
            module: module.to_vec(),
            through: Vec::new(),
        }
    }
}

pub struct Resolver<'a> {
    tree: &'a Tree,
    /// The lookups under way, as module and name. `pub use add::add` would repeat one forever.
    lookups: Vec<(Segments, String)>,
}

impl<'a> Resolver<'a> {
    pub fn new(tree: &'a Tree) -> Self {
        Self {
            tree,
            lookups: Vec::new(),
        }
    }

    /// Resolves a path that is written in the module `scope`.
    pub fn resolve(&mut self, scope: &[String], path: &[String]) -> Vec<Target> {
        let Some((first, rest)) = path.split_first() else {
            return Vec::new();
        };
        let mut targets = self.look_up(scope, first);
        if targets.is_empty() {
            targets.extend(self.crate_named(first));
        }
        for name in rest {
            let Some(parent) = first_module(&targets) else {
                // The rest of the path names a part of an item, such as a method or a variant.
                break;
            };
            targets = self.look_inside(&parent, name);
        }
        targets
    }

    fn crate_named(&self, name: &str) -> Option<Target> {
        let directory = name.strip_prefix("cleat_")?;
        if !self.tree.has(&[directory]) {
            return None;
        }
        Some(Target::new(Kind::Module, &[directory.to_owned()]))
    }

    fn look_inside(&mut self, parent: &Target, name: &str) -> Vec<Target> {
        let module = &self.tree.modules[&parent.module];
        let mut targets = self.look_up(&parent.module, name);
        if targets.is_empty() && module.calls_item_macro {
            targets.push(Target::new(Kind::Item, &parent.module));
        }
        for target in &mut targets {
            target.through.extend_from_slice(&parent.through);
            target.through.push(module.file.clone());
        }
        targets
    }

    fn look_up(&mut self, scope: &[String], name: &str) -> Vec<Target> {
        match name {
            "crate" => return vec![Target::new(Kind::Module, &scope[..1])],
            "self" => return vec![Target::new(Kind::Module, scope)],
            "super" => return vec![Target::new(Kind::Module, &scope[..scope.len() - 1])],
            _ => {}
        }

        let mut targets = self.defined_in(scope, name);
        let lookup = (scope.to_vec(), name.to_owned());
        if self.lookups.contains(&lookup) {
            return targets;
        }
        self.lookups.push(lookup);
        targets.extend(self.bound_by_name(scope, name));
        if targets.is_empty() {
            targets = self.bound_by_glob(scope, name);
        }
        self.lookups.pop();
        targets
    }

    fn defined_in(&self, scope: &[String], name: &str) -> Vec<Target> {
        let mut targets = Vec::new();
        let mut child = scope.to_vec();
        child.push(name.to_owned());
        if self.tree.modules.contains_key(&child) {
            targets.push(Target::new(Kind::Module, &child));
        }
        if self.tree.modules[scope].definitions.contains(name) {
            targets.push(Target::new(Kind::Item, scope));
        }
        targets
    }

    fn bound_by_name(&mut self, scope: &[String], name: &str) -> Vec<Target> {
        let mut targets = Vec::new();
        for line in &self.tree.modules[scope].uses {
            if line.name.as_deref() != Some(name) {
                continue;
            }
            let found = self.resolve(scope, &line.path);
            if found.is_empty() {
                targets.push(Target::new(Kind::Foreign, scope));
            }
            targets.extend(found);
        }
        targets
    }

    fn bound_by_glob(&mut self, scope: &[String], name: &str) -> Vec<Target> {
        let mut targets = Vec::new();
        for line in &self.tree.modules[scope].uses {
            // A glob does not supply the first name of its own path.
            if line.name.is_some() || line.path[0] == name {
                continue;
            }
            let Some(source) = first_module(&self.resolve(scope, &line.path)) else {
                continue;
            };
            for mut target in self.look_up(&source.module, name) {
                target
                    .through
                    .push(self.tree.modules[&source.module].file.clone());
                targets.push(target);
            }
        }
        // What a glob's source takes from other crates is mostly private to it.
        targets.retain(|target| target.kind != Kind::Foreign);
        targets
    }
}

fn first_module(targets: &[Target]) -> Option<Target> {
    targets
        .iter()
        .find(|target| target.kind == Kind::Module)
        .cloned()
}
