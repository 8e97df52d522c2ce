//! Links the binary statically against glibc, so that one file runs on any node and starts quickly.
//!
//! `-C target-feature=+crt-static` would do this, but Cargo can pass it only through a config file, which
//! `cargo install --git` ignores and which breaks procedural macros unless `--target` is given. So the shared
//! libraries that rustc asks for are answered with linker scripts that name the static ones.

use std::path::PathBuf;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    // A plugin knows its own copies by the build id.
    println!("cargo::rustc-link-arg-bins=-Wl,--build-id");
    println!("cargo::rerun-if-changed=build.rs");
    let variable = |name| env::var(name).unwrap_or_default();
    if variable("CARGO_CFG_TARGET_ENV") != "gnu"
        || variable("CARGO_CFG_TARGET_FEATURE").contains("crt-static")
    {
        return Ok(());
    }
    let directory = PathBuf::from(variable("OUT_DIR"));
    for library in ["c", "m", "dl", "pthread", "rt", "util", "gcc_s"] {
        let archives =
            "-l:libc.a -l:libm.a -l:libdl.a -l:libpthread.a -l:librt.a -l:libutil.a -lgcc_eh -lgcc";
        fs::write(
            directory.join(format!("lib{library}.so")),
            format!("GROUP({archives})\n"),
        )?;
    }
    println!("cargo::rustc-link-arg-bins=-L{}", directory.display());
    println!("cargo::rustc-link-arg-bins=-no-pie");
    println!("cargo::rustc-link-arg-bins=-static");
    Ok(())
}
