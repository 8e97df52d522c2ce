//! The `core` tests on Debian's kernel, which is older than most that the suite runs on.

use std::process::Command;

use serde_json::Value;

use crate::this_test;
use crate::vm::Vm;

/// Asks cargo, which has usually built it already.
fn core_tests() -> String {
    let build = ["test", "--workspace", "--test=core", "--no-run", "--offline", "--message-format=json"];
    let output = Command::new(env!("CARGO")).args(build).output().expect("cargo runs");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>().flatten();
    let mut built = messages.filter(|message| message["target"]["name"] == "core");
    built.find_map(|message| message["executable"].as_str().map(String::from)).expect("cargo built the tests")
}

#[test]
fn core_suite_passes_on_debians_kernel() {
    let console = Vm::new().run(&[core_tests()]);
    println!("{console}");
    this_test::assert_passed(&console);
}
