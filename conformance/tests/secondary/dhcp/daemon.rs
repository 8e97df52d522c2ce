//! A keeper that an admin or a service manager starts, and the reference's daemon beside ours.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::Path;

use cleat_conformance::{at_once, eventually, paths};
use nix::sys::signal::Signal;
use serde_json::json;

use super::lan::{FOREVER, Front, Lan, RENEW_SOON, lifetime};

const SOCKET: &str = "/run/cni/dhcp.sock";

#[test]
fn a_keeper_serves_however_it_is_started() {
    let cases: [fn(); 4] = [
        an_admins_keeper_stands_by_takes_over_and_stays,
        a_socket_starts_the_keeper_which_ends_with_the_last_lease,
        a_keeper_in_a_container_finds_the_node_under_its_prefix,
        the_references_daemon_keeps_its_socket_and_its_pods,
    ];
    at_once(cases, |case| case());
}

fn an_admins_keeper_stands_by_takes_over_and_stays() {
    let lan = Lan::new(Front::ForeignMacvlan);
    let _server = lan.dnsmasq(&[RENEW_SOON]);
    let (first, _) = lan.start("first");
    let keeper = lan.daemon(&[
        "-socketpath=/run/other/dhcp.sock",
        "-timeout",
        "2s",
        "-resendmax",
        "3s",
    ]);
    UnixStream::connect("/run/other/dhcp.sock").unwrap();
    lan.keepers.kill();
    lan.await_acks(2);
    lan.network.del(&first).unwrap();
    lan.assert_all_released();

    let (second, _) = lan.start("second");
    assert_eq!(lan.keepers.started_by_calls(), []);
    keeper.signal(Signal::SIGTERM);
    assert_eq!(keeper.wait().success().stderr, "");
    assert!(!Path::new("/run/other/dhcp.sock").exists());
    assert!(!Path::new("/run/dhcp.pid").exists());
    lan.assert_works(&second);
}

fn a_socket_starts_the_keeper_which_ends_with_the_last_lease() {
    let lan = Lan::new(Front::Bridge);
    let _server = lan.dnsmasq(&[RENEW_SOON]);
    let (pod, _) = lan.start("web");
    lan.keepers.kill();
    let manager = lan
        .command("systemd-socket-activate")
        .args(["--listen", SOCKET]);
    let keeper = manager
        .arg(lan.plugin_dir().join("dhcp"))
        .arg("daemon")
        .spawn();
    eventually("the socket listens", || lan.run("ss -Hlx").contains(SOCKET));

    lan.network.check(&pod).unwrap();
    assert_eq!(lan.keepers.started_by_calls(), []);
    lan.await_acks(1);
    lan.network.del(&pod).unwrap();
    keeper.wait().success();
    assert!(Path::new(SOCKET).exists());
}

fn a_keeper_in_a_container_finds_the_node_under_its_prefix() {
    let lan = Lan::new(Front::Bridge);
    let _server = lan.dnsmasq(&[RENEW_SOON]);
    lan.start("web");
    lan.keepers.kill();
    let host = lan.directory("host");
    let script = format!(
        r#"mkdir {0}/run && mount --rbind /run {0}/run && mount -t tmpfs none /run && exec "$0" "$@""#,
        host.display()
    );
    let daemon = lan
        .plugin("dhcp")
        .env("PATH", paths::TOOLS)
        .args(["daemon", "-hostprefix"]);
    let _keeper = daemon
        .arg(&host)
        .wrapped(&["unshare", "--mount", "sh", "-c", &script])
        .spawn();
    lan.await_acks(2);
    assert_eq!(lan.findings(), [""; 0]);
    UnixStream::connect(SOCKET).unwrap();
}

fn the_references_daemon_keeps_its_socket_and_its_pods() {
    let lan = Lan::new(Front::Bridge);
    let _server = lan.dnsmasq(&[RENEW_SOON]);
    let program = paths::reference_dir().join("dhcp");
    let _theirs = lan.command(program).arg("daemon").spawn();
    eventually("the reference listens", || {
        UnixStream::connect(SOCKET).is_ok()
    });
    let socket = fs::metadata(SOCKET).unwrap().ino();
    let inherited = lan.pod("inherited");
    let theirs = lan.network.with_reference().start(&inherited);

    let (ours, _) = lan.start("ours");
    assert_eq!(lan.keepers.started_by_calls().len(), 1);
    let result = lan.network.cached(&ours).unwrap();
    assert_eq!(result["routes"], theirs["routes"]);
    assert_eq!(result["ips"][0]["gateway"], theirs["ips"][0]["gateway"]);
    let admins = lan.daemon(&[]);
    admins.signal(Signal::SIGTERM);
    admins.wait().success();
    assert_eq!(fs::metadata(SOCKET).unwrap().ino(), socket);

    lan.network.check(&inherited).unwrap();
    lan.cleat(["gc"]).run().success();
    let gc = json!({"cniVersion": "1.1.0", "cni.dev/valid-attachments": []});
    lan.dhcp("GC", gc).run().success();
    assert_eq!(lifetime(&inherited), FOREVER);
    lan.assert_works(&inherited);
    lan.network.del(&inherited).unwrap();
    assert!(inherited.link("eth0").is_null());
    lan.assert_works(&ours);
}

#[test]
fn a_bad_flag_ends_the_keeper_with_status_2() {
    let node = cleat_conformance::Node::boot();
    let reply = node
        .plugin("dhcp")
        .args(["daemon", "-timeout", "soon"])
        .run();
    assert_eq!(reply.status.code(), Some(2));
    assert!(reply.stderr.contains("-timeout"), "{reply:?}");
}
