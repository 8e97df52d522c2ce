//! cli/build.rs, run as Cargo runs it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::WORKSPACE;

/// The compiled script, in a directory that is also its `OUT_DIR`.
struct Script {
    directory: PathBuf,
}

impl Script {
    fn compile(name: &str) -> Script {
        let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
        fs::create_dir_all(&directory).unwrap();
        let compiled = Command::new("rustc")
            .args(["--edition=2024", &format!("{WORKSPACE}/cli/build.rs")])
            .current_dir(&directory)
            .status();
        assert!(compiled.unwrap().success());
        Script { directory }
    }

    fn run(&self, linker: &Path) -> String {
        let output = Command::new(self.directory.join("build"))
            .env("CARGO_CFG_TARGET_ENV", "gnu")
            .env("OUT_DIR", &self.directory)
            .env("RUSTC_LINKER", linker)
            .output();
        String::from_utf8(output.unwrap().stdout).unwrap()
    }
}

#[test]
fn a_build_without_static_glibc_names_the_package() {
    let script = Script::compile("no-static-glibc");
    assert!(!script.run(Path::new("cc")).contains("cargo::error"));

    // A linker that finds no such file prints only its name.
    let bare = script.directory.join("bare-cc");
    let write = r#"printf '#!/bin/sh\necho libc.a\n' >"$0"; chmod +x "$0""#;
    let written = Command::new("sh").args(["-c", write]).arg(&bare).status();
    assert!(written.unwrap().success());
    let printed = script.run(&bare);
    assert!(printed.contains("cargo::error") && printed.contains("glibc-static"));
}
