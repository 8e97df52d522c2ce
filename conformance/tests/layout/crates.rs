//! The rule that crates depend one way: `cli -> plugins -> engine -> {ipam -> cni, net}`.

use std::path::Path;
use std::process::Command;

use serde_json::Value;

/// The product's crates, by directory. The package in `cni/` is `cleat-cni`, and so on.
pub const PRODUCT: [&str; 6] = ["cni", "net", "ipam", "engine", "plugins", "cli"];

fn crates_below(name: &str) -> &'static [&'static str] {
    match name {
        "cli" => &["plugins", "engine", "ipam", "cni", "net"],
        "plugins" => &["engine", "ipam", "cni", "net"],
        "engine" => &["ipam", "cni", "net"],
        "ipam" => &["cni"],
        _ => &[],
    }
}

pub struct Dependency {
    pub of: String,
    pub on: String,
}

/// Asks Cargo what the product's crates take from the workspace.
pub fn dependencies(workspace: &Path) -> Vec<Dependency> {
    let output = Command::new(env!("CARGO"))
        .args(["metadata", "--format-version=1", "--no-deps", "--offline"])
        .current_dir(workspace)
        .output()
        .expect("cargo runs");
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let metadata: Value = serde_json::from_slice(&output.stdout).unwrap();

    let mut dependencies = Vec::new();
    for package in metadata["packages"].as_array().unwrap() {
        if !PRODUCT.contains(&short_name(package)) {
            continue;
        }
        for dependency in package["dependencies"].as_array().unwrap() {
            if dependency["path"].is_string() {
                dependencies.push(Dependency {
                    of: short_name(package).to_owned(),
                    on: short_name(dependency).to_owned(),
                });
            }
        }
    }
    dependencies
}

fn short_name(package: &Value) -> &str {
    package["name"]
        .as_str()
        .unwrap()
        .trim_start_matches("cleat-")
}

pub fn wrong_way(dependencies: &[Dependency]) -> Vec<String> {
    let mut faults = Vec::new();
    for Dependency { of, on } in dependencies {
        if !crates_below(of).contains(&on.as_str()) {
            faults.push(format!("{of} depends on {on}, which is not below it"));
        }
    }
    faults
}
