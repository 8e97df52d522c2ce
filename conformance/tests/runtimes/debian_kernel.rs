//! The `core` tests on Debian's kernel, which is older than most that the suite runs on.

use std::env;
use std::process::Command;

use serde_json::Value;

use crate::this_test;
use crate::vm::Vm;

/// What asks most of the kernel. Emulated, all of `core` takes too long for every run.
const FILTERS: &str = "bridge:: portmap::";

/// Asks cargo, which has usually built it already.
fn core_tests() -> String {
    let build = [
        "test",
        "--workspace",
        "--test=core",
        "--no-run",
        "--offline",
        "--message-format=json",
    ];
    let output = Command::new(env!("CARGO"))
        .args(build)
        .output()
        .expect("cargo runs");
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let messages = serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter::<Value>()
        .flatten();
    let mut built = messages.filter(|message| message["target"]["name"] == "core");
    built
        .find_map(|message| message["executable"].as_str().map(String::from))
        .expect("cargo built the tests")
}

#[test]
fn core_suite_passes_on_debians_kernel() {
    let filters = env::var("CLEAT_VM_TESTS").unwrap_or(FILTERS.into());
    let command: Vec<_> = [core_tests()]
        .into_iter()
        .chain(filters.split_whitespace().map(String::from))
        .collect();
    let console = Vm::new().run(&command);
    println!("{console}");
    this_test::assert_passed(&console);
}
