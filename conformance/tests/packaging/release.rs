//! scripts/release: the tarball and the .deb, packed around the binary under test.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use cleat_conformance::{Node, file_names, paths};

use crate::{WORKSPACE, main_job};

const NOTICES: &str = "THIRD-PARTY-NOTICES";
const UNITS: [&str; 3] = [
    "cleat-dhcp.service",
    "cleat-dhcp.socket",
    "cleat-serve.service",
];

struct Release {
    dist: PathBuf,
    tarball: String,
    deb: String,
}

impl Release {
    fn pack(node: &Node, name: &str, umask: &str) -> Self {
        let dist = node.directory(name);
        let line = format!("umask {umask} && {WORKSPACE}/scripts/release");
        let mut script = node.command("sh").args(["-c", &line]);
        // The notices come from Cargo, which finds its files by these.
        for name in ["PATH", "HOME", "CARGO_HOME", "RUSTUP_HOME"] {
            if let Some(value) = env::var_os(name) {
                script = script.env(name, value);
            }
        }
        script
            .env("DPKG_ADMINDIR", machines_packages())
            .env("CLEAT_BIN", paths::cleat())
            .env("CLEAT_DIST", &dist)
            .env("SOURCE_DATE_EPOCH", "1700000000")
            .run()
            .success();

        let version = env!("CARGO_PKG_VERSION");
        let architecture = node.run("dpkg --print-architecture").trim().to_owned();
        let dir = dist.display();
        Self {
            tarball: format!("{dir}/cleat-linux-{architecture}-v{version}.tgz"),
            deb: format!("{dir}/cleat_{version}_{architecture}.deb"),
            dist,
        }
    }
}

/// This machine's package database, which a node's own /var/lib hides.
fn machines_packages() -> String {
    format!("/proc/{}/root/var/lib/dpkg", std::process::id())
}

/// Lets dpkg change a throwaway copy of this machine's packages.
fn overlay_packages(node: &Node) {
    let machine_state = machines_packages();
    node.run("mkdir -p /var/lib/dpkg/updates /var/lib/dpkg/triggers");
    node.run(&format!(
        "cp -r {machine_state}/status {machine_state}/info /var/lib/dpkg"
    ));
    for dir in ["/usr", "/opt"] {
        let upper = node.directory(&format!("upper{dir}"));
        let work = node.directory(&format!("work{dir}"));
        let layers = format!(
            "lowerdir={dir},upperdir={},workdir={}",
            upper.display(),
            work.display()
        );
        node.run(&format!("mount -t overlay -o {layers} overlay {dir}"));
    }
}

/// Builds a stand-in for kubernetes-cni, which Debian does not ship, and returns its path. It owns
/// the same files: the reference's plugins, in /opt/cni/bin.
fn kubernetes_cni(node: &Node) -> String {
    let root = node.directory("kubernetes-cni").display().to_string();
    let control = "Package: kubernetes-cni\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: stand-in\n";
    node.write(format!("{root}/DEBIAN/control"), control);
    node.run(&format!("mkdir -p {root}/opt/cni"));
    node.run(&format!(
        "cp -r {}/. {root}/opt/cni/bin",
        paths::reference_dir().display()
    ));
    node.run(&format!("dpkg-deb -Znone --build {root} {root}.deb"));
    format!("{root}.deb")
}

#[test]
fn packing_twice_gives_the_same_bytes_and_true_checksums() {
    let node = Node::boot();
    let first = Release::pack(&node, "first", "022");
    let second = Release::pack(&node, "second", "077");
    node.run(&format!(
        "diff --recursive {} {}",
        first.dist.display(),
        second.dist.display()
    ));

    let check = format!("cd {} && sha256sum --check *.sha256", first.dist.display());
    let checked = node.command("sh").args(["-c", &check]).run().success();
    assert_eq!(checked.stdout.matches(": OK").count(), 2);
}

#[test]
fn tarball_unpacks_into_a_working_plugin_directory() {
    let node = Node::boot();
    let release = Release::pack(&node, "dist", "022");
    let plugins = node.directory("unpacked");
    node.run(&format!(
        "tar -C {} -xzf {}",
        plugins.display(),
        release.tarball
    ));

    let installed = node.directory("installed");
    node.cleat(["install"]).arg(&installed).run().success();
    let mut expected = file_names(&installed);
    expected.extend(["cleat".into(), "LICENSE".into(), NOTICES.into()]);
    expected.extend(UNITS.map(String::from));
    assert_eq!(file_names(&plugins), expected);
    let bridge = fs::symlink_metadata(plugins.join("bridge")).unwrap();
    assert!(
        bridge.is_file() && bridge.nlink() == 1,
        "each plugin is a copy of its own"
    );
    main_job::run(&node, &plugins);
}

#[test]
fn deb_installs_beside_kubernetes_cni_and_debians_plugins() {
    let node = Node::boot();
    let release = Release::pack(&node, "dist", "022");
    let neighbour = kubernetes_cni(&node);
    overlay_packages(&node);
    node.run(&format!(
        "dpkg --no-triggers --install {neighbour} {}",
        release.deb
    ));

    let packages = "cleat kubernetes-cni containernetworking-plugins";
    let query = "dpkg-query --show --showformat=${db:Status-Status},";
    let states = node.run(&format!("{query} {packages}"));
    assert_eq!(states, "installed,installed,installed,");
    assert!(
        node.run("zcat /usr/share/man/man1/cleat.1.gz")
            .contains(".TH")
    );
    node.command("bash")
        .args([
            "-ec",
            ". /usr/share/bash-completion/completions/cleat; complete -p cleat",
        ])
        .run()
        .success();
    main_job::run_with_command(&node, Path::new("/usr/bin/cleat"));

    // systemd looks for the service's program, which the stand-in has brought.
    let units = UNITS.map(|unit| format!("/usr/lib/systemd/system/{unit}"));
    let verify = node.command("systemd-analyze").arg("verify").args(units);
    assert!(!verify.run().success().stderr.contains("cleat-"));
}

#[test]
fn tarball_and_deb_carry_the_notices_of_what_is_linked() {
    let node = Node::boot();
    let release = Release::pack(&node, "dist", "022");
    let notices = node.run(&format!("tar -xzOf {} ./{NOTICES}", release.tarball));
    for text in [
        "The GNU C Library",
        "GNU LESSER GENERAL PUBLIC LICENSE",
        "\nserde_json v",
        "\nrtnetlink v",
        "Permission is hereby granted",
    ] {
        assert!(notices.contains(text), "no {text:?}");
    }
    for not_linked in ["\nserde_derive v", "\nproptest v", "\ncni-plugin v"] {
        assert!(!notices.contains(not_linked), "{not_linked:?}");
    }

    let root = node.directory("deb");
    node.run(&format!("dpkg-deb -x {} {}", release.deb, root.display()));
    let in_deb = fs::read(root.join("usr/share/doc/cleat").join(NOTICES)).unwrap();
    assert!(String::from_utf8_lossy(&in_deb) == notices);
}
