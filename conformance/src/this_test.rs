//! Runs the current test again, somewhere else: in the sandbox or in a virtual machine.

use std::{env, thread};

use crate::paths;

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
    let mut places = vec![
        ("CLEAT_PEERS", paths::peer("")),
        ("CLEAT_REFERENCE_DIR", paths::reference_dir()),
    ];
    if let Some(dir) = paths::plugin_dir() {
        places.push(("CLEAT_PLUGIN_DIR", dir));
    }
    // A run on another suite's plugins needs no `cleat`, so there may be none.
    if paths::plugin_dir().is_none() || env::var_os("CLEAT_BIN").is_some() {
        places.push(("CLEAT_BIN", paths::cleat()));
    }

    let mut variables = vec![("PATH", paths::TOOLS.to_owned())];
    for (name, path) in places {
        variables.push((name, path.display().to_string()));
    }
    variables
}

/// Asserts that libtest ran something and that all of it passed. libtest itself reports success
/// when a name matches no test.
#[track_caller]
pub fn assert_passed(output: &str) {
    let passed = output.contains("test result: ok.") && !output.contains("ok. 0 passed");
    assert!(passed, "the inner run failed:\n{output}");
}
