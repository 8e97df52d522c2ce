//! A node with a list where runtimes keep theirs, and assertions on the doctor's report.

use std::ops::Deref;

use cleat_conformance::lists::{self, V4};
use cleat_conformance::paths::LIST;
use cleat_conformance::{Network, Node, Pod, Reply, flannel};
use serde_json::{Value, json};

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
        let list = include_str!("../../fixtures/flannel.conflist");
        let scene = Scene::of(serde_json::from_str(list).unwrap());
        flannel::lease(&scene, "10.2.1.1/24");
        scene.run("ip link add uplink type veth peer name uplink-far");
        scene.run("ip link add flannel.1 up type vxlan id 1 dev uplink dstport 8472");
        scene
    }

    /// Replaces the list, as an operator who edits it does.
    pub fn relist(&mut self, list: Value) {
        self.write(LIST, &list.to_string());
        self.network = self.network.with_list(list);
    }

    /// Attaches a named pod, which then serves TCP on port 80.
    pub fn start(&self, name: &str) -> Pod {
        let pod = self.kubernetes_pod(name);
        self.network.start(&pod);
        pod
    }

    /// Runs `cleat` with a command line that is split at spaces.
    pub fn cli(&self, line: &str) -> Reply {
        self.cleat(line.split(' ')).run()
    }

    /// Runs a command that must succeed with `--json`.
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

    /// The checks for which the doctor reports a problem. It asserts that the exit code agrees.
    #[track_caller]
    pub fn problems(&self) -> Vec<String> {
        let reply = self.cli("doctor --json");
        let report = reply.json();
        assert_eq!(report["unseen"], json!([]));
        let mut checks = Vec::new();
        for finding in report["findings"].as_array().unwrap() {
            if finding["severity"] == "problem" {
                checks.push(finding["check"].as_str().unwrap().to_owned());
            }
        }
        let expected_code = if checks.is_empty() { 0 } else { 1 };
        assert_eq!(reply.status.code(), Some(expected_code), "{}", reply.stdout);
        checks
    }

    /// Asserts that a finding of this kind, among any others, says all of `words`, and returns it.
    #[track_caller]
    pub fn finding(&self, check: &str, words: &[&str]) -> Value {
        let report = self.cli("doctor --json").json();
        let findings = report["findings"].as_array().unwrap();
        let Some(finding) = findings.iter().find(|finding| finding["check"] == check) else {
            panic!("no {check} in {report:#}");
        };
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
        let Some(start) = remedy.find(command) else {
            panic!("no {command:?} in {remedy:?}");
        };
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
