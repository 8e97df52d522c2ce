//! Tests that need Debian's kernel, for its kinds of link or for an emulated card.
//!
//! Such a test lies in a module named `guest`, and wraps its body in [`in_guest`]. The first of
//! them boots one machine, which runs all that the command line selects. Each then reports its own
//! outcome.

use std::process::Command;
use std::sync::OnceLock;
use std::{env, thread};

use crate::cards;
use crate::vm::{self, Vm};

/// Every test that calls [`in_guest`] has this in its name.
const MODULE: &str = "guest::";

/// The kernel loads the module for a kind of link when it is asked for one. It loads no card's
/// driver, and /dev/net/tun exists only once its module is loaded.
const MODULES: &str = "tun e1000 virtio_net uio_pci_generic";

/// Runs its arguments with one set of plugins for all nodes. Emulated, an install takes seconds.
const INSTALL_ONCE: &str = r#"
    if [ -z "$CLEAT_PLUGIN_DIR" ]; then
        export CLEAT_PLUGIN_DIR=/guest-plugins
        mkdir $CLEAT_PLUGIN_DIR && "$CLEAT_BIN" install $CLEAT_PLUGIN_DIR || exit
    fi
    exec "$0" "$@"
"#;

/// Runs the calling test in the virtual machine. Its nodes share their directory of plugins.
pub fn in_guest(test: impl FnOnce()) {
    if vm::is_guest() {
        return test();
    }
    let thread = thread::current();
    let name = thread.name().expect("called on the test's thread");
    assert!(name.contains(MODULE), "{name} is not in a module `guest`");

    static CONSOLE: OnceLock<String> = OnceLock::new();
    let console = CONSOLE.get_or_init(run_selected_tests);
    let passed = console.contains(&format!("test {name} ... ok"));
    assert!(passed, "in the guest:\n{}", report_of(name, console));
}

fn run_selected_tests() -> String {
    let program = env::current_exe().expect("the test binary has a path");
    let listing = Command::new(&program)
        .args(env::args().skip(1))
        .arg("--list")
        .output()
        .expect("the test program runs");

    let program = program.display().to_string();
    let words = ["sh", "-c", INSTALL_ONCE, &program, "--exact"];
    let mut command = Vec::from(words.map(String::from));
    for line in String::from_utf8_lossy(&listing.stdout).lines() {
        if let Some(name) = line.strip_suffix(": test")
            && name.contains(MODULE)
        {
            command.push(name.to_owned());
        }
    }
    let machine = Vm::new().with_devices(&cards::qemu_options());
    machine.with_modules(MODULES).run(&command)
}

/// What libtest printed about one failed test, or the whole console if it got no further.
fn report_of<'a>(name: &str, console: &'a str) -> &'a str {
    match console.split_once(&format!("---- {name} stdout ----")) {
        Some((_, rest)) => rest.split("\n---- ").next().unwrap_or(rest),
        None => console,
    }
}
