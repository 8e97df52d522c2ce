//! Links the binary statically against glibc, so that one file runs on any node and starts quickly.
//!
//! `-C target-feature=+crt-static` would do this, but Cargo can pass it only through a config file, which
//! `cargo install --git` ignores and which breaks procedural macros unless `--target` is given. So the shared
//! libraries that rustc asks for are answered with linker scripts that name the static ones.
//!
//! It also puts the functions of a usual call side by side. The kernel maps a program's file in large
//! pieces, so a call would otherwise map nearly all of it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

/// The shared libraries that rustc asks the linker for.
const SHARED_LIBRARIES: [&str; 7] = ["c", "m", "dl", "pthread", "rt", "util", "gcc_s"];
/// The static libraries that stand in for each of them.
const ARCHIVES: &str =
    "-l:libc.a -l:libm.a -l:libdl.a -l:libpthread.a -l:librt.a -l:libutil.a -lgcc_eh -lgcc";

const NO_STATIC_GLIBC: &str = "Cleat is linked statically, and the linker finds no libc.a. Install \
    glibc-static (Fedora, RHEL), glibc-devel-static (SUSE) or libc6-dev (Debian, Ubuntu; \
    libc6-dev-arm64-cross to build for arm64)";

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_default()
}

/// Whether the linker is known to find no libc.a. In doubt, the build goes on.
fn lacks_static_glibc() -> bool {
    let flags = variable("CARGO_ENCODED_RUSTFLAGS");
    // Flags can add directories that the linker does not know of by itself, and so can Nix.
    if flags.contains("-L") || flags.contains("sysroot") || !variable("NIX_LDFLAGS").is_empty() {
        return false;
    }
    let linker = match flags.rsplit_once("linker=") {
        Some((_, rest)) => rest.split('\x1f').next().unwrap_or_default().into(),
        None => env::var("RUSTC_LINKER").unwrap_or("cc".into()),
    };
    // It prints the file's path, or only the name if it finds none.
    let answer = Command::new(linker).arg("-print-file-name=libc.a").output();
    answer.is_ok_and(|answer| answer.stdout.trim_ascii() == b"libc.a")
}

/// `scripts/list-hot-functions` writes the list. A name that matches nothing does no harm.
fn gather_hot_functions(directory: &Path) -> io::Result<()> {
    // GNU ld and lld read this script. A linker that the builder has chosen may not.
    let flags = variable("CARGO_ENCODED_RUSTFLAGS");
    if flags.contains("-fuse-ld") || flags.contains("--ld-path") {
        return Ok(());
    }
    let mut script = String::from("SECTIONS { .text.hot : {\n");
    for name in include_str!("hot-functions.txt").lines() {
        script += &format!("*(.text.{name}* .text.unlikely.{name}*)\n");
    }
    script += "} } INSERT BEFORE .text;\n";
    let file = directory.join("hot-functions.ld");
    fs::write(&file, script)?;
    println!("cargo::rustc-link-arg-bins=-T{}", file.display());
    Ok(())
}

fn main() -> io::Result<()> {
    // A plugin knows its own copies by the build id.
    println!("cargo::rustc-link-arg-bins=-Wl,--build-id");
    println!("cargo::rerun-if-changed=build.rs");
    let uses_glibc = variable("CARGO_CFG_TARGET_ENV") == "gnu";
    let is_static_already = variable("CARGO_CFG_TARGET_FEATURE").contains("crt-static");
    if uses_glibc && lacks_static_glibc() {
        println!("cargo::error={NO_STATIC_GLIBC}");
        return Ok(());
    }
    let directory = PathBuf::from(variable("OUT_DIR"));
    if variable("PROFILE") == "release" {
        gather_hot_functions(&directory)?;
    }
    if !uses_glibc || is_static_already {
        return Ok(());
    }
    for library in SHARED_LIBRARIES {
        let script = directory.join(format!("lib{library}.so"));
        fs::write(script, format!("GROUP({ARCHIVES})\n"))?;
    }
    println!("cargo::rustc-link-arg-bins=-L{}", directory.display());
    println!("cargo::rustc-link-arg-bins=-no-pie");
    println!("cargo::rustc-link-arg-bins=-static");
    Ok(())
}
