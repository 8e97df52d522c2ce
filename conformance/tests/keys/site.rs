//! A dual-stack node with a machine outside it, and the damage that a pod's rules must outlast.

use std::ops::Deref;
use std::thread;

use cleat_conformance::reach::serving_outside;
use cleat_conformance::scene::Scene;
use cleat_conformance::started::Started;
use cleat_conformance::{Backend, Host, at_once, unique};
use serde_json::Value;

/// Further addresses of the outside machine, beyond the node's default routes.
pub const FAR_V4: &str = "203.0.113.5";
pub const FAR_V6: &str = "2001:db8:aaaa::5";

pub struct Site {
    scene: Scene,
    pub outside: Host,
    pub backend: Backend,
}

pub fn on_each_backend(list: &Value, test: impl Fn(&Site) + Sync) {
    at_once(Backend::BOTH, |backend| test(&Site::new(list, backend)));
}

impl Site {
    pub fn new(list: &Value, backend: Backend) -> Site {
        let scene = Scene::new(list.clone());
        scene.use_backend(backend);
        let outside = serving_outside(&scene);
        outside.run(&format!("ip address add {FAR_V4} dev lo"));
        outside.run(&format!("ip address add {FAR_V6} dev lo"));
        Site {
            scene,
            outside,
            backend,
        }
    }

    /// Lets the outside machine answer packets that have a pod's own address.
    pub fn route_pods_from_outside(&self) {
        self.outside.run("ip route add 10.0.0.0/8 via 192.0.2.10");
        self.outside
            .run("ip route add fd00::/8 via 2001:db8:ffff::10");
    }

    /// The ADD is what repairs the node. The pod has a host port, so that portmap has work too.
    pub fn let_a_pod_pass(&self) {
        let passer = self.start_on(&unique("passer"), 9999);
        self.del(&passer);
    }

    pub fn flush_rules(&self) {
        self.run("nft flush ruleset");
    }

    /// The programs that save and load the backend's rules.
    fn tools(&self) -> &[(&str, &str)] {
        match self.backend {
            Backend::Nftables => &[("nft list ruleset", "nft -f")],
            Backend::Iptables => &[
                ("iptables-save", "iptables-restore"),
                ("ip6tables-save", "ip6tables-restore"),
            ],
        }
    }

    pub fn save_rules(&self) -> Vec<String> {
        let tools = self.tools().iter();
        tools.map(|(save, _)| self.run(save)).collect()
    }

    pub fn reload_rules(&self, saved: &[String]) {
        self.flush_rules();
        for ((_, load), rules) in self.tools().iter().zip(saved) {
            self.write("/run/saved-rules", rules);
            self.run(&format!("{load} /run/saved-rules"));
        }
    }

    /// Asserts `promise` now, and again after each kind of damage and its repair.
    pub fn assert_outlasts_damage(&self, promise: impl Fn()) {
        let holds_after = |damage: &str| {
            println!("{:?}: after {damage}", self.backend);
            promise();
        };
        holds_after("ADD");

        self.reload_rules(&self.save_rules());
        holds_after("a reload");

        self.flush_rules();
        self.let_a_pod_pass();
        holds_after("a flush");

        // The flush shows what the rebuilt records say.
        self.lose_records();
        self.let_a_pod_pass();
        holds_after("the records were lost");
        self.flush_rules();
        self.let_a_pod_pass();
        holds_after("the records were lost, and then the rules");
    }

    /// Asserts that no rule or set element has one of the pod's addresses, in any table.
    #[track_caller]
    pub fn assert_no_rule_names(&self, pod: &Started) {
        let rules = self.run("nft list ruleset") + &self.iptables().join("\n");
        let words: Vec<&str> = rules.split([' ', '/', ',', '\n']).collect();
        for address in pod.added.addresses() {
            assert!(!words.contains(&address.to_string().as_str()), "{rules}");
        }
    }
}

impl Deref for Site {
    type Target = Scene;

    fn deref(&self) -> &Scene {
        &self.scene
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if thread::panicking() {
            println!(
                "It failed on {:?}.\n{}",
                self.backend,
                self.network.stderr()
            );
        }
    }
}
