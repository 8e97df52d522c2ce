//! Where the binaries under test, their peers and a node's well-known files are.

use std::env;
use std::path::{Path, PathBuf};

/// The `PATH` of a node that has its usual tools.
pub const TOOLS: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// The programs that the plugins run to read and change rules.
pub const FIREWALL_TOOLS: [&str; 5] = [
    "iptables-save",
    "iptables-restore",
    "ip6tables-save",
    "ip6tables-restore",
    "nft",
];

/// host-local's store for the network `testnet`, on a node.
pub const STORE: &str = "/var/lib/cni/networks/testnet";

/// Cleat's node-wide settings, on a node.
pub const SETTINGS: &str = "/etc/cni/cleat.json";

/// A list where runtimes keep theirs, on a node.
pub const LIST: &str = "/etc/cni/net.d/10-test.conflist";

/// The file from which a plugin learns which boot this is.
pub const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

/// The `cleat` binary: `CLEAT_BIN`, or the workspace's release build.
pub fn cleat() -> PathBuf {
    let path = variable("CLEAT_BIN").unwrap_or_else(|| workspace().join("target/release/cleat"));
    existing(path, "run `cargo build --release`, or set CLEAT_BIN")
}

/// The last release's `cleat`: `CLEAT_RELEASED_BIN`, or the one that scripts/setup built. That one is
/// not optimised, so it must never be timed.
pub fn released() -> PathBuf {
    let built = || cache_dir().join("cleat/released/d039a71/cleat");
    let path = variable("CLEAT_RELEASED_BIN").unwrap_or_else(built);
    existing(path, "run scripts/setup, or set CLEAT_RELEASED_BIN")
}

/// `CLEAT_PLUGIN_DIR`, the plugins to test instead of a fresh `cleat install`.
pub fn plugin_dir() -> Option<PathBuf> {
    let path = variable("CLEAT_PLUGIN_DIR")?;
    Some(existing(path, "correct CLEAT_PLUGIN_DIR"))
}

/// The reference's plugins: `CLEAT_REFERENCE_DIR`, or Debian's.
pub fn reference_dir() -> PathBuf {
    let path = variable("CLEAT_REFERENCE_DIR").unwrap_or_else(|| "/usr/lib/cni".into());
    existing(
        path,
        "install containernetworking-plugins, or set CLEAT_REFERENCE_DIR",
    )
}

/// A file of the conda-forge prefix `CLEAT_PEERS`, such as `bin/cnitool`.
pub fn peer(file: &str) -> PathBuf {
    let prefix = variable("CLEAT_PEERS").unwrap_or_else(|| cache_dir().join("cleat/peers"));
    existing(prefix.join(file), "run scripts/setup, or set CLEAT_PEERS")
}

/// A program of the machine, such as `nft`. A name with a slash is taken as it is.
pub fn tool(name: impl AsRef<Path>) -> PathBuf {
    let name = name.as_ref();
    let found = env::split_paths(TOOLS)
        .map(|dir| dir.join(name))
        .find(|path| path.is_file());
    found.unwrap_or_else(|| panic!("{} is not installed: run scripts/setup", name.display()))
}

fn cache_dir() -> PathBuf {
    if let Some(cache) = variable("XDG_CACHE_HOME") {
        return cache;
    }
    match variable("HOME") {
        Some(home) => home.join(".cache"),
        None => PathBuf::new(),
    }
}

fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .expect("the package lies in the workspace")
}

/// The path in an environment variable, unless that is unset or empty.
///
/// Cargo starts tests in the package's directory, but people give paths from the workspace's.
fn variable(name: &str) -> Option<PathBuf> {
    let value = env::var_os(name)?;
    if value.is_empty() {
        return None;
    }
    Some(workspace().join(value))
}

fn existing(path: PathBuf, remedy: &str) -> PathBuf {
    assert!(path.exists(), "{} is missing: {remedy}", path.display());
    path
}
