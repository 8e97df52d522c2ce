//! scripts/release: the tarball and the .deb, packed around the binary under test.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use cleat_conformance::{Node, paths};

use crate::{WORKSPACE, main_job};

struct Release {
    dist: PathBuf,
    tarball: String,
    deb: String,
}

impl Release {
    fn pack(node: &Node, name: &str, umask: &str) -> Self {
        let dist = node.directory(name);
        let script = node.command("sh").args([
            "-c",
            &format!("umask {umask} && {WORKSPACE}/scripts/release"),
        ]);
        let script = script
            .env("CLEAT_BIN", paths::cleat())
            .env("CLEAT_DIST", &dist);
        script
            .env("SOURCE_DATE_EPOCH", "1700000000")
            .run()
            .success();

        let (version, architecture) = (
            env!("CARGO_PKG_VERSION"),
            node.run("dpkg --print-architecture"),
        );
        let (dir, architecture) = (dist.display(), architecture.trim());
        let tarball = format!("{dir}/cleat-linux-{architecture}-v{version}.tgz");
        Self {
            deb: format!("{dir}/cleat_{version}_{architecture}.deb"),
            tarball,
            dist,
        }
    }
}

fn names_in(dir: &Path) -> BTreeSet<String> {
    fs::read_dir(dir)
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect()
}

/// Lets dpkg change a throwaway copy of this machine's packages.
fn overlay_packages(node: &Node) {
    let machine_state = format!("/proc/{}/root/var/lib/dpkg", std::process::id());
    node.run("mkdir -p /var/lib/dpkg/updates /var/lib/dpkg/triggers");
    node.run(&format!(
        "cp -r {machine_state}/status {machine_state}/info /var/lib/dpkg"
    ));
    for dir in ["/usr", "/opt"] {
        let [upper, work] = ["upper", "work"].map(|layer| node.directory(&format!("{layer}{dir}")));
        let layers = format!(
            "lowerdir={dir},upperdir={},workdir={}",
            upper.display(),
            work.display()
        );
        node.run(&format!("mount -t overlay -o {layers} overlay {dir}"));
    }
}

/// Debian does not ship kubernetes-cni. This owns the same files: the reference's, in /opt/cni/bin.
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
    let [first, second] = [("first", "022"), ("second", "077")]
        .map(|(name, umask)| Release::pack(&node, name, umask));
    node.run(&format!(
        "diff --recursive {} {}",
        first.dist.display(),
        second.dist.display()
    ));

    let check = format!("cd {} && sha256sum --check *.sha256", first.dist.display());
    assert_eq!(
        node.command("sh")
            .args(["-c", &check])
            .run()
            .success()
            .stdout
            .matches(": OK")
            .count(),
        2
    );
}

#[test]
fn tarball_unpacks_into_a_working_plugin_directory() {
    let node = Node::boot();
    let (release, plugins) = (
        Release::pack(&node, "dist", "022"),
        node.directory("unpacked"),
    );
    node.run(&format!(
        "tar -C {} -xzf {}",
        plugins.display(),
        release.tarball
    ));

    let installed = node.directory("installed");
    node.cleat(["install"]).arg(&installed).run().success();
    let mut expected = names_in(&installed);
    expected.extend(["cleat".into(), "LICENSE".into()]);
    assert_eq!(names_in(&plugins), expected);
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
    let (release, neighbour) = (Release::pack(&node, "dist", "022"), kubernetes_cni(&node));
    overlay_packages(&node);
    node.run(&format!(
        "dpkg --no-triggers --install {neighbour} {}",
        release.deb
    ));

    let states = node.run("dpkg-query --show --showformat=${db:Status-Status}, cleat kubernetes-cni containernetworking-plugins");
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
}
