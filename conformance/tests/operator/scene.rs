//! A node with a list where runtimes keep theirs, and the doctor's word on it.

use std::ops::Deref;

use cleat_conformance::lists::{self, V4};
use cleat_conformance::{Network, Node, Pod, Reply, eventually};
use serde_json::{Value, json};

pub const LIST: &str = "/etc/cni/net.d/10-test.conflist";
pub const STORE: &str = "/var/lib/cni/networks/testnet";

pub struct Scene {
    pub node: Node,
    pub network: Network,
}

impl Scene {
    pub fn bridged() -> Scene {
        Scene::of(lists::bridged(V4))
    }

    pub fn of(list: Value) -> Scene {
        let node = Node::boot();
        node.write(LIST, &format!("{list:#}"));
        Scene {
            network: node.network(list).with_tools(),
            node,
        }
    }

    /// flannel's own list, on the subnet 10.2.1.0/24, with its vxlan link over `uplink`.
    pub fn flannel() -> Scene {
        let scene = Scene::of(
            serde_json::from_str(include_str!("../../fixtures/flannel.conflist")).unwrap(),
        );
        scene.lease_subnet("10.2.1.1/24");
        scene.run("ip link add uplink type veth peer name uplink-far");
        scene.run("ip link add flannel.1 up type vxlan id 1 dev uplink dstport 8472");
        scene
    }

    pub fn lease_subnet(&self, subnet: &str) {
        let env = format!(
            "FLANNEL_NETWORK=10.2.0.0/16\nFLANNEL_SUBNET={subnet}\nFLANNEL_MTU=1450\nFLANNEL_IPMASQ=true\n"
        );
        self.write("/run/flannel/subnet.env", &env);
    }

    /// As when an operator edits the list.
    pub fn relist(&mut self, list: Value) {
        self.write(LIST, &list.to_string());
        self.network = self.network.with_list(list);
    }

    /// A pod of the namespace `default`, not yet attached.
    pub fn named(&self, name: &str) -> Pod {
        self.pod(name).with_args(&format!(
            "IgnoreUnknown=1;K8S_POD_NAMESPACE=default;K8S_POD_NAME={name}"
        ))
    }

    pub fn start(&self, name: &str) -> Pod {
        let pod = self.named(name);
        self.network.start(&pod);
        pod
    }

    /// Ends a pod with no DEL, and waits until the kernel has taken its link.
    pub fn kill(&self, pod: &Pod) {
        let before = self.links_of_kind("veth").len();
        pod.vanish();
        eventually("the pod's link is gone", || {
            self.links_of_kind("veth").len() < before
        });
    }

    /// Runs `cleat` with a command line that is split at spaces.
    pub fn cli(&self, line: &str) -> Reply {
        self.cleat(line.split(' ')).run()
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        self.cli(&format!("{line} --json")).success().json()
    }

    #[track_caller]
    pub fn assert_healthy(&self) {
        let reply = self.cli("doctor").success();
        assert!(
            reply.stdout.ends_with("Healthy.\n") && !reply.stdout.contains("NOTE"),
            "{}",
            reply.stdout
        );
    }

    /// Asserts that the doctor finds one problem, of this kind, and says all of `words` about it.
    #[track_caller]
    pub fn assert_finds(&self, check: &str, words: &[&str]) -> Value {
        assert_eq!(self.problems(), [check], "{}", self.cli("doctor").stdout);
        self.finding(check, words)
    }

    #[track_caller]
    pub fn problems(&self) -> Vec<String> {
        let reply = self.cli("doctor --json");
        let report = reply.json();
        assert_eq!(report["unseen"], json!([]));
        let problems = report["findings"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| it["severity"] == "problem");
        let checks: Vec<String> = problems
            .map(|finding| finding["check"].as_str().unwrap().into())
            .collect();
        assert_eq!(
            reply.status.code(),
            Some(i32::from(!checks.is_empty())),
            "{}",
            reply.stdout
        );
        checks
    }

    #[track_caller]
    pub fn finding(&self, check: &str, words: &[&str]) -> Value {
        let report = self.cli("doctor --json").json();
        let finding = report["findings"]
            .as_array()
            .unwrap()
            .iter()
            .find(|finding| finding["check"] == check);
        let finding = finding.unwrap_or_else(|| panic!("no {check} in {report:#}"));
        let parts =
            ["what", "evidence", "affected", "remedy"].map(|part| finding[part].as_str().unwrap());
        assert!(parts.iter().all(|part| !part.is_empty()), "{finding:#}");
        for word in words {
            assert!(
                parts.iter().any(|part| part.contains(word)),
                "no {word:?} in {finding:#}"
            );
        }
        finding.clone()
    }

    /// Asserts that `--fix` reports a repair and leaves a healthy node.
    #[track_caller]
    pub fn assert_fixes(&self) {
        assert!(self.cli("doctor --fix").success().stdout.contains("FIXED"));
        self.assert_healthy();
    }

    /// Asserts that `--fix` leaves the admin's fault alone, and that `command`, from its remedy, mends it.
    #[track_caller]
    pub fn assert_mended_by_hand(&self, finding: &Value, command: &str) {
        let remedy = finding["remedy"].as_str().unwrap();
        let start = remedy
            .find(command)
            .unwrap_or_else(|| panic!("no {command:?} in {remedy:?}"));
        assert_eq!(self.cli("doctor --fix").status.code(), Some(1));
        let line = remedy[start..].split([',', ';']).next().unwrap();
        self.command("sh").args(["-c", line]).run().success();
        self.assert_healthy();
    }
}

impl Deref for Scene {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.node
    }
}
