//! A firewall that never saw a bridge's own traffic does not begin to because of us.

use std::fs;

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::lists::{self, DUAL};
use cleat_conformance::{Node, Pod, at_once};

use crate::flavours::{self, NFT, node_with, run_all};

fn start_neighbours(node: &Node) -> [Pod; 2] {
    node.set_sysctl("net/bridge/bridge-nf-call-iptables", "0");
    node.set_sysctl("net/bridge/bridge-nf-call-ip6tables", "0");
    let network = node.network(lists::bridged(DUAL));
    let pods = ["server", "client"].map(|name| node.kubernetes_pod(name));
    for pod in &pods {
        network.start(pod);
    }
    pods
}

fn assert_neighbours_talk(flavour: &str, commands: &str) {
    let node = node_with(flavour);
    run_all(&node, commands);
    let [server, client] = start_neighbours(&node);
    for address in ["10.1.0.2", "fd00:1::2"] {
        let answer = client.ask(Tcp, address, 80);
        assert_eq!(answer.expect(commands).server, server.name());
    }
}

#[test]
fn neighbours_talk_beside_any_iptables_rule_that_could_stop_them() {
    at_once(flavours::BOTH, |flavour| {
        for commands in [
            "iptables -A FORWARD -j REJECT",
            "ip6tables -A FORWARD -p tcp -j DROP",
            "iptables -N END && iptables -A END -j DROP && iptables -A FORWARD -g END",
            "iptables -t mangle -P FORWARD DROP",
            "iptables -t raw -A PREROUTING -p tcp --dport 80 -j DROP",
            "iptables -t nat -A PREROUTING -p tcp --dport 80 -j REDIRECT --to-ports 3128",
        ] {
            assert_neighbours_talk(flavour, commands);
        }
    });
}

#[test]
fn neighbours_talk_beside_any_nftables_chain_that_could_stop_them() {
    let chain = "nft add table inet wall && nft add chain inet wall gate \
                 { type filter hook forward priority 10 ;";
    for rest in [
        "policy drop ; }",
        "} && nft add rule inet wall gate reject with icmpx admin-prohibited",
        "} && nft add rule inet wall gate ct state vmap { new : drop }",
        "} && nft add chain inet wall zone && nft add rule inet wall zone drop && \
         nft add rule inet wall gate jump zone",
    ] {
        assert_neighbours_talk(NFT, &format!("{chain} {rest}"));
    }
}

#[test]
fn rules_that_stop_no_neighbour_leave_bridge_netfilter_on() {
    at_once(flavours::BOTH, |flavour| {
        let node = node_with(flavour);
        run_all(
            &node,
            "iptables -N KUBE-FORWARD && iptables -A FORWARD -j KUBE-FORWARD && \
             iptables -A KUBE-FORWARD -m conntrack --ctstate INVALID -j DROP && \
             iptables -A FORWARD -s 10.1.0.0/16 -j ACCEPT && iptables -A FORWARD && \
             iptables -A INPUT -p tcp -j REJECT",
        );
        start_neighbours(&node);
        let option = fs::read_to_string("/sys/class/net/cni0/bridge/nf_call_iptables");
        assert_eq!(option.unwrap().trim(), "1");
    });
}
