//! `cleat doctor --bundle`.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use cleat_conformance::lists::{self, Patch, V4};
use cleat_conformance::paths;
use serde_json::json;

use crate::scene::Scene;

#[test]
fn it_has_the_nodes_state_and_no_credential() {
    let secrets = json!({"auth_token": "secret-1", "endpoint": "https://joe:secret-2@db.example"});
    let scene = Scene::of(lists::of([
        lists::bridge(V4).with(secrets),
        lists::portmap(),
    ]));
    let args = "IgnoreUnknown=1;K8S_POD_NAMESPACE=default;K8S_POD_NAME=web;TOKEN=secret-3";
    let web = scene.pod("web").with_args(args);
    scene.network.with_cache_on_disk().start(&web);
    let vendor =
        json!({"type": "calico", "policy": {"k8s_auth_token": "secret-4"}, "x": "secret-5"});
    let vendor = lists::of([vendor]).with(json!({"name": "other"}));
    scene.write("/etc/cni/net.d/20-other.conflist", &vendor.to_string());
    scene.write(
        "/etc/cni/net.d/30-cut.conflist",
        r#"{"name": "cut", "token": "secret-6"#,
    );
    scene.write("/etc/cni/net.d/calico-kubeconfig", "token: secret-7");
    scene.run("iptables -P FORWARD DROP");

    let reply = scene.cli("doctor --bundle /run/bundle.tgz");
    assert_eq!(reply.status.code(), Some(1), "{reply:?}");
    assert!(reply.stdout.contains("[forward-drop]"));
    let mode = fs::metadata("/run/bundle.tgz")
        .unwrap()
        .permissions()
        .mode();
    assert_eq!(mode & 0o777, 0o600);
    let all = scene.run("tar -xzOf /run/bundle.tgz");
    for wanted in [
        "forward-drop",
        "default/web",
        V4,
        "calico",
        "table ip cleat",
        "-P FORWARD DROP",
    ] {
        assert!(all.contains(wanted), "no {wanted} in {all}");
    }
    assert!(!all.contains("secret-"), "{all}");

    let piped = format!("{} doctor --bundle - | tar -tz", paths::cleat().display());
    assert_eq!(scene.shell(&piped), scene.run("tar -tzf /run/bundle.tgz"));
}

#[test]
fn it_is_not_written_through_a_link() {
    let scene = Scene::bridged();
    scene.write("/run/precious", "kept");
    symlink("/run/precious", "/run/bundle.tgz").unwrap();
    let reply = scene.cli("doctor --bundle /run/bundle.tgz");
    assert_eq!(reply.status.code(), Some(2));
    assert!(reply.stderr.contains("/run/bundle.tgz"));
    assert_eq!(fs::read_to_string("/run/precious").unwrap(), "kept");
}
