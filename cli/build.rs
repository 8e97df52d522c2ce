//! Links the binary statically against glibc, so that one file runs on any node and starts quickly.
//!
//! `-C target-feature=+crt-static` would do this, but Cargo can pass it only through a config file, which
//! `cargo install --git` ignores and which breaks procedural macros unless `--target` is given. So the shared
//! libraries that rustc asks for are answered with linker scripts that name the static ones.

use std::path::PathBuf;
use std::{env, fs, io};

/// The shared libraries that rustc asks the linker for.
const SHARED_LIBRARIES: [&str; 7] = ["c", "m", "dl", "pthread", "rt", "util", "gcc_s"];
/// The static libraries that stand in for each of them.
const ARCHIVES: &str =
    "-l:libc.a -l:libm.a -l:libdl.a -l:libpthread.a -l:librt.a -l:libutil.a -lgcc_eh -lgcc";

fn main() -> io::Result<()> {
    // A plugin knows its own copies by the build id.
    println!("cargo::rustc-link-arg-bins=-Wl,--build-id");
    println!("cargo::rerun-if-changed=build.rs");
    let variable = |name| env::var(name).unwrap_or_default();
    let uses_glibc = variable("CARGO_CFG_TARGET_ENV") == "gnu";
    let is_static_already = variable("CARGO_CFG_TARGET_FEATURE").contains("crt-static");
    if !uses_glibc || is_static_already {
        return Ok(());
    }
    let directory = PathBuf::from(variable("OUT_DIR"));
    for library in SHARED_LIBRARIES {
        let script = directory.join(format!("lib{library}.so"));
        fs::write(script, format!("GROUP({ARCHIVES})\n"))?;
    }
    println!("cargo::rustc-link-arg-bins=-L{}", directory.display());
    println!("cargo::rustc-link-arg-bins=-no-pie");
    println!("cargo::rustc-link-arg-bins=-static");
    Ok(())
}
