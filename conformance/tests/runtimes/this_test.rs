//! Runs the current test again, somewhere else: in the sandbox or in a virtual machine.

use std::{env, thread};

use cleat_conformance::paths;

/// The command line that runs only the calling test. libtest names each test's thread after it.
pub fn command() -> Vec<String> {
    let program = env::current_exe().expect("the test binary has a path");
    let name = thread::current()
        .name()
        .expect("called on the test's thread")
        .to_owned();
    vec![
        program.display().to_string(),
        "--exact".into(),
        name,
        "--nocapture".into(),
    ]
}

/// Where the binaries are, resolved here, since the other place has another environment.
pub fn environment() -> Vec<(&'static str, String)> {
    let under_test = match paths::plugin_dir() {
        Some(dir) => ("CLEAT_PLUGIN_DIR", dir),
        None => ("CLEAT_BIN", paths::cleat()),
    };
    let places = [
        under_test,
        ("CLEAT_PEERS", paths::peer("")),
        ("CLEAT_REFERENCE_DIR", paths::reference_dir()),
    ];
    let places = places.map(|(name, path)| (name, path.display().to_string()));
    let cleat =
        env::var_os("CLEAT_BIN").map(|_| ("CLEAT_BIN", paths::cleat().display().to_string()));
    places
        .into_iter()
        .chain(cleat)
        .chain([("PATH", paths::TOOLS.into())])
        .collect()
}

/// Asserts that libtest ran something and that all of it passed. A name that matches nothing passes too.
#[track_caller]
pub fn assert_passed(output: &str) {
    let passed = output.contains("test result: ok.") && !output.contains("ok. 0 passed");
    assert!(passed, "the inner run failed:\n{output}");
}
