//! What the doctor finds in the node's firewall, whichever kind it has, when pods reach no service.

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::lists::{self, V4};
use cleat_conformance::{Node, eventually};
use serde_json::json;

use crate::scene::Scene;

const FLAVOURS: [&str; 2] = ["iptables-nft", "iptables-legacy"];

fn load(scene: &Scene, ruleset: &str) {
    scene
        .command("nft")
        .args(["-f", "-"])
        .stdin(ruleset)
        .run()
        .success();
}

#[test]
fn a_forward_chain_that_drops_is_named_and_its_remedy_lets_pods_out() {
    for iptables in FLAVOURS {
        for (rule, cause) in [
            ("-P FORWARD DROP", "is DROP"),
            ("-A FORWARD -j REJECT", "-j REJECT"),
        ] {
            let scene = Scene::bridged();
            let outside = scene.outside();
            let web = scene.start("web");
            outside.serve(Tcp, 80);
            scene.run(&format!("{iptables} -A FORWARD -i docker0 -j ACCEPT"));
            scene.run(&format!("{iptables} {rule}"));
            assert!(web.cannot_reach(Tcp, Node::OUTSIDE_V4, 80));
            let finding = scene.assert_finds(
                "forward-drop",
                &[cause, r#"{"type": "firewall"}"#, "default/web"],
            );
            scene.assert_mended_by_hand(&finding, &format!("{iptables} -I FORWARD"));
            web.assert_reaches(Node::OUTSIDE_V4, 80, &outside);
        }
    }
}

#[test]
fn a_forward_chain_that_drops_is_no_fault_if_the_firewall_plugin_or_flanneld_opens_it() {
    let scene = Scene::of(lists::of([lists::bridge(V4), json!({"type": "firewall"})]));
    scene.run("iptables -P FORWARD DROP");
    scene.assert_healthy();

    let scene = Scene::flannel();
    scene.run("iptables -P FORWARD DROP");
    scene.assert_finds("forward-drop", &["-s 10.2.1.0/24"]);
    for rule in [
        "-N FLANNEL-FWD",
        "-A FORWARD -j FLANNEL-FWD",
        "-A FLANNEL-FWD -s 10.2.0.0/16 -j ACCEPT",
    ] {
        scene.run(&format!("iptables {rule}"));
    }
    scene.assert_healthy();
}

#[test]
fn a_blocked_overlay_port_is_named() {
    for iptables in FLAVOURS {
        for (rule, cause) in [
            (
                "-A INPUT -p udp --dport 8472 -j DROP",
                "--dport 8472 -j DROP",
            ),
            ("-P INPUT DROP", "policy of INPUT"),
        ] {
            let scene = Scene::flannel();
            for harmless in [
                "-i lo -j ACCEPT",
                "-p tcp --dport 22 -j ACCEPT",
                "-m state --state ESTABLISHED -j ACCEPT",
            ] {
                scene.run(&format!("{iptables} -A INPUT {harmless}"));
            }
            scene.assert_healthy();
            scene.run(&format!("{iptables} {rule}"));
            let finding =
                scene.assert_finds("overlay-blocked", &["UDP port 8472", "flannel.1", cause]);
            scene.assert_mended_by_hand(&finding, &format!("{iptables} -I INPUT"));
        }
    }
}

#[test]
fn an_admins_own_nftables_table_is_read_too() {
    let scene = Scene::flannel();
    load(
        &scene,
        "table inet admin {
           chain services { tcp dport 22 accept; udp dport { 53, 100-200 } counter accept; }
           chain input {
             type filter hook input priority 0; policy drop;
             ct state established,related accept; iif lo accept; ip protocol icmp accept; jump services
           }
         }",
    );
    let finding = scene.assert_finds("overlay-blocked", &["inet admin input"]);
    scene.assert_mended_by_hand(&finding, "nft insert rule");
    load(
        &scene,
        "add chain inet admin forward { type filter hook forward priority 0; policy drop; }",
    );
    let finding = scene.assert_finds("forward-drop", &["inet admin forward"]);
    scene.assert_mended_by_hand(&finding, "nft insert rule");
}

#[test]
fn pods_that_the_firewall_plugin_did_not_let_through_are_named() {
    let mut scene = Scene::bridged();
    let _old = scene.start("old");
    scene.relist(lists::of([lists::bridge(V4), json!({"type": "firewall"})]));
    let _new = scene.start("new");
    scene.run("iptables -P FORWARD DROP");
    eventually("the old pod no longer counts as starting", || {
        !scene.problems().is_empty()
    });
    let finding = scene.assert_finds("forward-drop", &["recreate the pods"]);
    assert_eq!(finding["affected"], "pod default/old");
}

#[test]
fn a_native_table_with_the_name_of_iptables_own_is_read_too() {
    let scene = Scene::flannel();
    load(
        &scene,
        "table ip filter { chain input { type filter hook input priority 0; policy drop; }; }",
    );
    let finding = scene.assert_finds("overlay-blocked", &["ip filter input"]);
    scene.assert_mended_by_hand(&finding, "nft insert rule");
}
