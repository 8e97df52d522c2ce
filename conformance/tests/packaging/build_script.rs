//! cli/build.rs, run as Cargo runs it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use crate::WORKSPACE;

/// The compiled script, in a directory that is also its `OUT_DIR`.
struct Script {
    directory: PathBuf,
}

impl Script {
    fn compile(name: &str) -> Script {
        let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
        fs::create_dir_all(&directory).unwrap();
        let script = Script { directory };
        let compiled = script.rustc(&format!("{WORKSPACE}/cli/build.rs"), &[]);
        assert!(compiled.status.success(), "{compiled:?}");
        script
    }

    fn rustc(&self, source: &str, flags: &[String]) -> Output {
        let mut rustc = Command::new("rustc");
        rustc.current_dir(&self.directory);
        rustc.args(["--edition=2024", source]).args(flags);
        rustc.output().unwrap()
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

#[test]
fn code_that_can_load_an_nss_module_does_not_link() {
    let script = Script::compile("no-nss");
    let mut flags = Vec::new();
    for line in script.run(Path::new("cc")).lines() {
        if let Some(argument) = line.strip_prefix("cargo::rustc-link-arg-bins=") {
            flags.push(format!("-Clink-arg={argument}"));
        }
    }
    let link = |expression: &str| {
        let source = format!("fn main() {{ println!(\"{{:?}}\", {expression}); }}");
        fs::write(script.directory.join("program.rs"), source).unwrap();
        script.rustc("program.rs", &flags)
    };
    assert!(link("std::env::var_os(\"HOME\")").status.success());
    for (expression, function) in [
        ("std::env::home_dir()", "__wrap_getpwuid_r"),
        (
            "std::net::UdpSocket::bind(\"localhost:0\")",
            "__wrap_getaddrinfo",
        ),
    ] {
        let errors = String::from_utf8(link(expression).stderr).unwrap();
        assert!(errors.contains(function), "{expression}: {errors}");
    }
}
