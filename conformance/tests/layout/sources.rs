//! Rust source files, by their path in the workspace.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

#[derive(Default)]
pub struct Sources {
    texts: BTreeMap<PathBuf, String>,
}

impl Sources {
    /// Reads every Rust file under those of the directories that exist.
    pub fn read(workspace: &Path, directories: &[&str]) -> Self {
        let mut sources = Self::default();
        for directory in directories {
            if workspace.join(directory).is_dir() {
                sources.read_directory(workspace, Path::new(directory));
            }
        }
        sources
    }

    fn read_directory(&mut self, workspace: &Path, directory: &Path) {
        for entry in fs::read_dir(workspace.join(directory)).unwrap() {
            let entry = entry.unwrap();
            let file = directory.join(entry.file_name());
            if entry.path().is_dir() {
                self.read_directory(workspace, &file);
            } else if file.extension() == Some("rs".as_ref()) {
                self.add(&file, &fs::read_to_string(entry.path()).unwrap());
            }
        }
    }

    pub fn add(&mut self, file: &Path, text: &str) {
        self.texts.insert(file.to_owned(), text.to_owned());
    }

    pub fn has(&self, file: &Path) -> bool {
        self.texts.contains_key(file)
    }

    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        self.texts.keys()
    }

    pub fn parse(&self, file: &Path) -> syn::File {
        let Some(text) = self.texts.get(file) else {
            panic!("{} is missing", file.display());
        };
        syn::parse_file(text).unwrap_or_else(|error| panic!("{}: {error}", file.display()))
    }
}
