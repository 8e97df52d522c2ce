//! A Kubernetes cluster of one node: etcd, the API server, controllers, the scheduler and a kubelet.

use cleat_conformance::{Call, Node, Reply, paths};
use serde_json::{Value, json};

use crate::image;
use crate::kubelet::Kubelet;
use crate::machine::Machine;

pub const KUBECONFIG: &str = "/etc/kubernetes/kubeconfig";
pub const POD_RANGES: [&str; 2] = ["10.88.0.0/16", "fd00:88::/64"];
const SERVICE_RANGES: [&str; 2] = ["10.96.0.0/16", "fd00:96::/108"];
const TOKEN: &str = "only-in-the-sandbox";
const KEY: &str = "/etc/kubernetes/accounts.key";

pub struct Cluster<'a> {
    pub machine: &'a Machine,
}

impl<'a> Cluster<'a> {
    pub fn start(machine: &'a Machine) -> Self {
        prepare_the_node(machine);
        write_credentials(machine);
        let cluster = Cluster { machine };
        cluster.start_api_server();

        let shared = format!("--kubeconfig {KUBECONFIG} --leader-elect=false --secure-port 0");
        let controllers = "daemonset,endpointslice,nodelifecycle";
        let flags = format!("{shared} --controllers {controllers}");
        machine.start_peer("kube-controller-manager", &flags);
        machine.start_peer("kube-scheduler", &shared);
        Kubelet::join(machine, KUBECONFIG);
        cluster
    }

    fn start_api_server(&self) {
        let etcd = "--data-dir /var/lib/etcd";
        self.machine.start_peer("etcd", etcd);
        let flags = [
            "--etcd-servers http://127.0.0.1:2379",
            "--cert-dir /var/lib/kubernetes",
            "--token-auth-file /etc/kubernetes/tokens",
            "--authorization-mode AlwaysAllow",
            "--disable-admission-plugins ServiceAccount",
            "--kubelet-preferred-address-types InternalIP",
            "--service-account-issuer https://kubernetes.invalid",
            &format!("--service-account-key-file {KEY}"),
            &format!("--service-account-signing-key-file {KEY}"),
            &format!("--advertise-address {}", Node::V4),
            &format!("--service-cluster-ip-range {}", SERVICE_RANGES.join(",")),
        ];
        self.machine.start_peer("kube-apiserver", &flags.join(" "));
        self.machine.wait_until("the API server is ready", || {
            self.kubectl("get --raw /readyz").status.success()
        });
    }

    /// Runs kubectl with a command line that is split at spaces.
    pub fn kubectl(&self, line: &str) -> Reply {
        self.call().args(line.split(' ')).run()
    }

    fn call(&self) -> Call {
        let kubectl = self.machine.command(paths::peer("bin/kubectl"));
        kubectl.args(["--kubeconfig", KUBECONFIG, "--cache-dir", "/run/kubectl"])
    }

    /// `manifest` is YAML or JSON.
    #[track_caller]
    pub fn apply(&self, manifest: &str) {
        let apply = self.call().args(["apply", "--validate=strict", "-f", "-"]);
        apply.stdin(manifest).run().success();
    }

    /// Creates a pod with the label `app`, which answers with its name on port 80 of both families.
    pub fn create_web_pod(&self, name: &str, app: &str, host_port: Option<u16>) {
        let container = json!({
            "name": "web", "image": image::NAME, "imagePullPolicy": "Never",
            "command": ["/bin/busybox", "httpd", "-f", "-p80", "-h", "/www"],
            "ports": [{"containerPort": 80, "hostPort": host_port}],
        });
        let pod = json!({
            "apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"app": app}},
            "spec": {"terminationGracePeriodSeconds": 0, "containers": [container]},
        });
        self.apply(&pod.to_string());
    }

    /// Creates a Service for the pods whose label `app` is its name, at the two addresses.
    pub fn create_service(&self, name: &str, addresses: [&str; 2], node_port: Option<u16>) {
        let kind = if node_port.is_some() {
            "NodePort"
        } else {
            "ClusterIP"
        };
        let service = json!({
            "apiVersion": "v1", "kind": "Service", "metadata": {"name": name},
            "spec": {
                "type": kind, "selector": {"app": name}, "ports": [{"port": 80, "nodePort": node_port}],
                "ipFamilyPolicy": "RequireDualStack", "clusterIP": addresses[0], "clusterIPs": addresses,
            },
        });
        self.apply(&service.to_string());
    }

    /// Waits until a pod that the kubectl arguments select is ready, and returns it.
    #[track_caller]
    pub fn wait_for_pod(&self, selection: &str) -> Value {
        let mut ready = None;
        self.machine
            .wait_until(&format!("a pod of {selection} is ready"), || {
                let pods = self.kubectl(&format!("get pods -o json {selection}"));
                let pods = pods.success().json()["items"].take();
                ready = pods.as_array().unwrap().iter().find(is_ready).cloned();
                ready.is_some()
            });
        ready.expect("the wait ended with a pod")
    }

    /// The name of the pod that answers `pod`'s call to `target`, which is an address and a port.
    pub fn answerer(&self, pod: &str, target: &str) -> Option<String> {
        let wget = format!("/bin/busybox wget -qO- http://{target}/cgi-bin/who");
        let reply = self.kubectl(&format!("exec {pod} -- /bin/busybox timeout 2 {wget}"));
        reply.stdout.split_whitespace().next().map(String::from)
    }
}

fn is_ready(pod: &&Value) -> bool {
    let conditions = pod["status"]["conditions"].as_array();
    let mut conditions = conditions.into_iter().flatten();
    conditions.any(|it| it["type"] == "Ready" && it["status"] == "True")
}

/// What kubeadm asks of a node. Routes to the Services stand in for a default route.
fn prepare_the_node(machine: &Machine) {
    machine.run(&format!("ip addr add {}/64 dev uplink nodad", Node::V6));
    for range in SERVICE_RANGES {
        machine.run(&format!("ip route add {range} dev uplink"));
    }
    for name in [
        "net/ipv4/ip_forward",
        "net/ipv6/conf/all/forwarding",
        "net/bridge/bridge-nf-call-iptables",
        "net/bridge/bridge-nf-call-ip6tables",
    ] {
        machine.set_sysctl(name, "1");
    }
}

fn write_credentials(machine: &Machine) {
    let tokens = format!("{TOKEN},admin,admin,system:masters\n");
    machine.write("/etc/kubernetes/tokens", &tokens);
    machine.run(&format!("openssl genrsa -out {KEY} 2048"));
    let server = json!({"server": "https://127.0.0.1:6443", "insecure-skip-tls-verify": true});
    let kubeconfig = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "test",
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "test", "user": {"token": TOKEN}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
    });
    machine.write(KUBECONFIG, &kubeconfig.to_string());
}
