//! The layout of the product's sources: which crate and which module may import which.
//!
//! These tests only read files, so they need no root and no binary.

mod checker_tests;
mod compat;
mod crates;
mod cycles;
mod imports;
mod module;
mod plugins;
mod resolve;
mod sources;
mod tree;

use std::path::Path;

use sources::Sources;
use tree::Tree;

/// Cargo starts a test in its package's directory.
const WORKSPACE: &str = "..";

fn product_sources() -> Sources {
    Sources::read(Path::new(WORKSPACE), &crates::PRODUCT)
}

fn product_imports() -> Vec<imports::Import> {
    let imports = imports::find(&Tree::parse(&product_sources()));
    assert!(!imports.is_empty(), "the sources have no imports to check");
    imports
}

#[track_caller]
fn assert_none(faults: &[String]) {
    assert!(faults.is_empty(), "\n{}\n", faults.join("\n"));
}

/// The other tests would pass on a crate or a directory of plugins that had moved.
#[test]
fn every_crate_and_every_kind_of_plugin_is_in_its_place() {
    let tree = Tree::parse(&product_sources());
    for name in crates::PRODUCT {
        assert!(tree.has(&[name]), "{name}/src has no lib.rs or main.rs");
    }
    for kind in plugins::KINDS {
        assert!(
            tree.has(&["plugins", kind]),
            "plugins/src/{kind} is no module"
        );
    }
}

#[test]
fn crates_depend_one_way() {
    let dependencies = crates::dependencies(Path::new(WORKSPACE));
    assert!(!dependencies.is_empty(), "no crate depends on another");
    assert_none(&crates::wrong_way(&dependencies));
}

#[test]
fn no_files_import_each_other() {
    assert_none(&cycles::among_files(&product_imports()));
}

#[test]
fn no_siblings_in_a_directory_import_each_other() {
    assert_none(&cycles::among_siblings(&product_imports()));
}

#[test]
fn no_plugin_imports_another() {
    assert_none(&plugins::importing_another(&product_imports()));
}

#[test]
fn nothing_imports_an_old_name() {
    assert_none(&compat::importers(&product_imports()));
}

#[test]
fn only_old_names_silence_deprecation_warnings() {
    let mut directories = crates::PRODUCT.to_vec();
    directories.extend(["bench", "conformance", "fuzz/fuzz_targets"]);
    let sources = Sources::read(Path::new(WORKSPACE), &directories);
    assert_none(&compat::silenced_warnings(&sources));
}
