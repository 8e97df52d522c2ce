//! A dual-stack node with a machine outside it, on each backend in turn.

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::lists::{self, DUAL};
use cleat_conformance::paths::SETTINGS;
use cleat_conformance::{Host, Network, Node, Pod, ip};

pub struct Site {
    pub node: Node,
    pub outside: Host,
    /// bridge with masquerading, and portmap.
    pub network: Network,
    pub backend: &'static str,
}

pub fn on_each_backend(test: impl Fn(&Site)) {
    for backend in ["nftables", "iptables"] {
        test(&Site::on(backend));
    }
}

impl Site {
    pub fn on(backend: &'static str) -> Site {
        println!("on {backend}");
        let node = Node::boot();
        node.write(SETTINGS, &format!(r#"{{"backend": "{backend}"}}"#));
        let outside = node.outside();
        outside.serve(Tcp, 80);
        let network = node.network(lists::bridged(DUAL)).with_tools();
        Site {
            node,
            outside,
            network,
            backend,
        }
    }

    /// Starts a pod whose port 80 is the node's `port`.
    pub fn start(&self, name: &str, port: u16) -> Pod {
        let pod = self.node.pod(name).publish(Tcp, port, 80);
        self.network.start(&pod);
        pod
    }

    #[track_caller]
    pub fn assert_published(&self, port: u16, pod: &Pod) {
        for address in [Node::V4, Node::V6] {
            self.outside.assert_reaches(address, port, pod);
        }
        self.node.assert_reaches("127.0.0.1", port, pod);
    }

    #[track_caller]
    pub fn assert_masqueraded(&self, pod: &Pod) {
        for (near, far) in [(Node::V4, Node::OUTSIDE_V4), (Node::V6, Node::OUTSIDE_V6)] {
            assert_eq!(pod.assert_reaches(far, 80, &self.outside), ip(near));
        }
    }

    #[track_caller]
    pub fn assert_closed(&self, port: u16) {
        for address in [Node::V4, Node::V6] {
            assert!(self.outside.cannot_reach(Tcp, address, port), "{address}");
        }
    }

    #[track_caller]
    pub fn assert_clean_without(&self, pods: &[&Pod]) {
        for pod in pods {
            self.network.del(pod).unwrap();
        }
        self.node.assert_clean();
    }

    /// The programs that save and load the backend's rules.
    fn tools(&self) -> &[(&str, &str)] {
        if self.backend == "nftables" {
            return &[("nft list ruleset", "nft -f")];
        }
        &[
            ("iptables-save", "iptables-restore"),
            ("ip6tables-save", "ip6tables-restore"),
        ]
    }

    pub fn save_rules(&self) -> Vec<String> {
        let tools = self.tools().iter();
        tools.map(|(save, _)| self.node.run(save)).collect()
    }

    pub fn load_rules(&self, saved: &[String]) {
        for ((_, load), rules) in self.tools().iter().zip(saved) {
            self.node.write("/run/saved-rules", rules);
            self.node.run(&format!("{load} /run/saved-rules"));
        }
    }

    pub fn flush_and_load_rules(&self, saved: &[String]) {
        self.node.run("nft flush ruleset");
        self.load_rules(saved);
    }
}
