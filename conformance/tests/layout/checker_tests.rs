//! Shows on made-up trees that each rule fails where it should, and only there.

use std::path::Path;

use crate::crates::Dependency;
use crate::imports::Import;
use crate::sources::Sources;
use crate::tree::Tree;
use crate::{compat, crates, cycles, imports, plugins};

/// Each line is a file: its path, a colon and its text.
fn sources(listing: &str) -> Sources {
    let mut sources = Sources::default();
    for line in listing.trim().lines() {
        let (file, text) = line.split_once(':').unwrap();
        sources.add(Path::new(file.trim()), text);
    }
    sources
}

fn imports(listing: &str) -> Vec<Import> {
    imports::find(&Tree::parse(&sources(listing)))
}

/// The cycles of a crate in which b.rs imports a.rs, and a.rs has this text.
fn cycles_if_a_says(text: &str) -> Vec<String> {
    cycles::among_files(&imports(&format!(
        "net/src/lib.rs: mod a; mod b; pub use b::B as Renamed; pub use b::*;
         net/src/a.rs: pub struct A; {text}
         net/src/b.rs: use crate::a::A; pub struct B; pub fn make() {{}} define!(Generated);"
    )))
}

#[test]
fn a_cycle_is_named_with_its_files() {
    let expected = "cycle: net::a -> net::b -> net::a
    net/src/a.rs imports `super::b::B` from net/src/b.rs
    net/src/b.rs imports `crate::a::A` from net/src/a.rs";
    assert_eq!(cycles_if_a_says("use super::b::B;"), [expected]);
}

#[test]
fn every_way_to_write_an_import_counts() {
    for text in [
        "use crate::{b::{B as Other}};",
        "use crate::b::*;",
        "use crate::Renamed;",
        "use crate::make;",
        "use crate::b::Generated;",
        "use crate::b::{self}; fn f() { b::make() }",
        "use crate::b as other; fn f() { other::make() }",
        "fn f() { use crate::b::B; }",
        "fn f() { crate::b::B::new(); }",
        "fn f(list: Vec<super::b::B>) {}",
        "fn f() { println!(\"{}\", (1, crate::b::make())); }",
        "macro_rules! m { () => { $crate::b::make() } }",
        "struct S { #[serde(default = \"crate::b::make\")] field: u8 }",
        "mod inline { use super::super::b::B; }",
        "pub use crate::b::B; fn f(own_use: B) {}",
        "pub use crate::b::B; fn f(own_use: self::B) {}",
    ] {
        assert_eq!(cycles_if_a_says(text).len(), 1, "{text}");
    }
}

#[test]
fn what_only_looks_like_an_import_does_not_count() {
    for text in [
        "pub use crate::b::B;",
        "#[cfg(test)] mod tests { use crate::b::B; }",
        "#[cfg(test)] mod tests;",
        "#[doc = \"See [crate::b::B].\"] fn f() {}",
        "pub(in crate::b) fn f() {}",
        "use other_crate::b::B;",
        "pub use crate::b::make; fn f(make: u8) -> u8 { make }",
        "pub use crate::b::make; fn f() { println!(\"{}\", A.make()); }",
    ] {
        assert!(cycles_if_a_says(text).is_empty(), "{text}");
    }
}

#[test]
fn a_longer_cycle_is_found() {
    let imports = imports(
        "cli/src/main.rs: mod a; mod b; mod c;
         cli/src/a.rs: pub struct A(crate::b::B);
         cli/src/b.rs: pub struct B(crate::c::C);
         cli/src/c.rs: pub struct C(crate::a::A);",
    );
    let found = cycles::among_files(&imports);
    assert_eq!(found.len(), 1);
    assert!(found[0].starts_with("cycle: cli::a -> cli::b -> cli::c -> cli::a\n"));
}

#[test]
fn a_parent_may_not_use_a_child_that_uses_it() {
    let imports = imports(
        "cni/src/lib.rs: mod child; pub struct Shared; fn f() { child::run() }
         cni/src/child.rs: use super::Shared; pub fn run() {}",
    );
    assert_eq!(cycles::among_files(&imports).len(), 1);
    assert_eq!(cycles::among_siblings(&imports).len(), 1);
}

#[test]
fn children_may_reach_each_other_through_their_parents_reexports() {
    let imports = imports(
        "cni/src/lib.rs: mod add; mod shared; pub use add::add; pub use shared::Shared; fn f() { add() }
         cni/src/add.rs: use crate::Shared; pub fn add() {}
         cni/src/shared.rs: pub struct Shared;",
    );
    assert_eq!(imports.len(), 2);
    assert!(cycles::among_files(&imports).is_empty());
    assert!(cycles::among_siblings(&imports).is_empty());
}

#[test]
fn directories_can_form_a_cycle_that_no_files_form() {
    let imports = imports(
        "engine/src/lib.rs: mod deep;
         engine/src/deep.rs: mod a; mod b;
         engine/src/deep/a/mod.rs: mod high; pub mod low;
         engine/src/deep/a/high.rs: use crate::deep::b::B;
         engine/src/deep/a/low.rs: pub struct Low;
         engine/src/deep/b.rs: use super::a::low::Low; pub struct B;",
    );
    assert!(cycles::among_files(&imports).is_empty());
    let expected = "cycle: engine::deep::a -> engine::deep::b -> engine::deep::a
    engine/src/deep/a/high.rs imports `crate::deep::b::B` from engine/src/deep/b.rs
    engine/src/deep/b.rs imports `super::a::low::Low` from engine/src/deep/a/low.rs";
    assert_eq!(cycles::among_siblings(&imports), [expected]);
}

#[test]
fn a_plugin_may_import_its_own_files_and_shared_ones_but_no_other_plugin() {
    let imports = imports(
        "plugins/src/lib.rs: mod chained; mod interface; mod shared; use chained::tuning::Mac;
         plugins/src/shared.rs: pub struct Shared;
         plugins/src/chained/mod.rs: pub mod tuning;
         plugins/src/chained/tuning.rs: use crate::shared::Shared; pub struct Mac;
         plugins/src/interface/mod.rs: mod bridge;
         plugins/src/interface/bridge/mod.rs: mod config; use config::Config;
         plugins/src/interface/bridge/config.rs: pub struct Config(crate::chained::tuning::Mac);",
    );
    let found = plugins::importing_another(&imports);
    assert_eq!(found.len(), 1, "{found:?}");
    assert!(found[0].starts_with("plugins/src/interface/bridge/config.rs imports"));
}

#[test]
fn old_names_and_old_paths_may_be_reexported_but_not_imported() {
    for (text, expected) in [
        ("use cleat_ipam::store::New;", 0),
        ("use cleat_ipam::Old;", 1),
        ("use cleat_ipam::store::Old;", 1),
        ("use cleat_ipam::moved::New;", 1),
    ] {
        let imports = imports(&format!(
            "cli/src/main.rs: {text}
             ipam/src/lib.rs: mod compat; pub mod store; pub use compat::*;
             ipam/src/store.rs: pub struct New; pub use crate::compat::Old;
             ipam/src/compat.rs: pub type Old = crate::store::New; pub mod moved {{ pub use crate::store::New; }}"
        ));
        assert_eq!(compat::importers(&imports).len(), expected, "{text}");
    }
}

#[test]
fn deprecation_is_silenced_only_in_compat_and_on_its_reexports() {
    for (listing, expected) in [
        ("net/src/compat.rs: #![allow(deprecated)]", 0),
        (
            "net/src/lib.rs: #[allow(deprecated)] pub use compat::Old;",
            0,
        ),
        (
            "net/src/a.rs: #[expect(deprecated)] pub use crate::compat::{A, B};",
            0,
        ),
        ("net/src/a.rs: #[allow(unused)] fn f() {}", 0),
        ("net/src/lib.rs: #![allow(deprecated)]", 1),
        ("net/src/lib.rs: #[allow(deprecated)] use compat::Old;", 1),
        (
            "net/src/lib.rs: #[allow(deprecated)] pub use {compat::Old, a::A};",
            1,
        ),
        (
            "net/src/a.rs: fn f() { #[expect(unused, deprecated)] let x = 1; }",
            1,
        ),
        (
            "net/src/a.rs: #[cfg_attr(test, allow(deprecated))] fn f() {}",
            1,
        ),
    ] {
        let found = compat::silenced_warnings(&sources(listing));
        assert_eq!(found.len(), expected, "{listing}");
    }
}

#[test]
fn a_crate_may_depend_only_on_those_below_it() {
    for (of, on, expected) in [
        ("cli", "net", 0),
        ("ipam", "cni", 0),
        ("engine", "plugins", 1),
        ("ipam", "net", 1),
        ("net", "cni", 1),
    ] {
        let dependency = Dependency {
            of: of.to_owned(),
            on: on.to_owned(),
        };
        assert_eq!(
            crates::wrong_way(&[dependency]).len(),
            expected,
            "{of} on {on}"
        );
    }
}
