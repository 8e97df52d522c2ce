//! The `core` tests on Debian's kernel, which is older than most that the suite runs on.

use std::env;
use std::process::Command;

use serde_json::Value;

use cleat_conformance::this_test;
use cleat_conformance::vm::Vm;

/// The modules that ask most of the kernel. Emulated, all of `core` takes too long for every run.
const FILTERS: [&str; 2] = ["bridge::", "portmap::"];

/// The path of the `core` test program. Cargo has usually built it already.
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
    for line in String::from_utf8_lossy(&output.stdout).lines() {
        let message: Value = serde_json::from_str(line).unwrap();
        if message["target"]["name"] == "core"
            && let Some(program) = message["executable"].as_str()
        {
            return program.to_owned();
        }
    }
    panic!("cargo did not build the `core` tests");
}

/// A filter that matches nothing would pass unnoticed beside one that does.
fn assert_matches_a_test(program: &str, filter: &str) {
    let listing = Command::new(program)
        .args(["--list", filter])
        .output()
        .expect("the test program runs");
    assert!(
        String::from_utf8_lossy(&listing.stdout).contains(": test\n"),
        "no test of `core` matches {filter}"
    );
}

#[test]
fn core_suite_passes_on_debians_kernel() {
    let program = core_tests();
    let mut command = vec![program.clone()];
    if let Ok(arguments) = env::var("CLEAT_VM_TESTS") {
        command.extend(arguments.split_whitespace().map(String::from));
    } else {
        for filter in FILTERS {
            assert_matches_a_test(&program, filter);
            command.push(filter.to_owned());
        }
    }
    let console = Vm::new().run(&command);
    println!("{console}");
    this_test::assert_passed(&console);
}
