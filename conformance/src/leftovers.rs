//! Finds what pods have left on a node. Bridges, shared chains and locks may stay.

use std::ffi::OsStr;
use std::fs;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::kernel::{UPLINK, text};
use crate::node::Node;
use crate::{dhcp, flannel};

/// The links that a tunnel module puts in every namespace, from the moment that it is loaded.
const FALLBACK_TUNNELS: [&str; 9] = [
    "erspan0", "gre0", "gretap0", "ip6_vti0", "ip6gre0", "ip6tnl0", "ip_vti0", "sit0", "tunl0",
];

/// In the reference's nftables tables, these chains hold one commented rule for each pod.
const REFERENCE_POD_CHAINS: [&str; 4] = [
    "hostports",
    "hostip_hostports",
    "masquerading",
    "masq_checks",
];

/// An iptables chain that is named `CNI-` and more hexadecimal digits than this is one pod's.
const SHORTEST_HASH: usize = 16;

impl Node {
    /// Asserts that nothing of any pod is left.
    #[track_caller]
    pub fn assert_clean(&self) {
        let leftovers = self.leftovers();
        assert!(
            leftovers.is_empty(),
            "the node is not clean: {leftovers:#?}"
        );
    }

    /// Every link, lease, record and rule that belongs to some pod, ours or the reference's.
    ///
    /// A link of any kind counts, apart from loopback, bridges, the kernel's fallback tunnels and
    /// the test's own links. Those are [`flannel::LINK`] and any whose name begins with `uplink`.
    pub fn leftovers(&self) -> Vec<String> {
        let mut leftovers = vec![];
        for link in self.links() {
            if is_pod_link(&link) {
                leftovers.push(text(&link["ifname"]));
            }
        }
        for dir in ["/var/lib", "/run"] {
            for path in self.enter(|| files_under(Path::new(dir))) {
                if is_pod_file(&path) {
                    leftovers.push(path.display().to_string());
                }
            }
        }
        for object in self.ruleset() {
            if is_pod_nftables_object(&object) {
                leftovers.push(object.to_string());
            }
        }
        for line in self.iptables() {
            if is_pod_iptables_line(&line) {
                leftovers.push(line);
            }
        }
        leftovers
    }

    /// The leased addresses of a network in host-local's default store, in order.
    pub fn leases(&self, network: &str) -> Vec<IpAddr> {
        let store = Path::new("/var/lib/cni/networks").join(network);
        let files = self.enter(|| files_under(&store));
        let leases = files.iter().filter(|path| !path.is_symlink());
        let mut addresses: Vec<_> = leases.filter_map(|path| leased_address(path)).collect();
        addresses.sort();
        addresses
    }
}

fn is_pod_link(link: &Value) -> bool {
    let name = text(&link["ifname"]);
    let is_shared = link["link_type"] == "loopback" || link["linkinfo"]["info_kind"] == "bridge";
    let is_the_kernels = FALLBACK_TUNNELS.contains(&name.as_str());
    let is_the_tests = name.starts_with(UPLINK) || name == flannel::LINK;
    !(is_shared || is_the_kernels || is_the_tests)
}

fn is_pod_file(path: &Path) -> bool {
    let is_in = |dir: &str| path.parent().is_some_and(|parent| parent.ends_with(dir));
    if path.starts_with("/run/cleat") || path.starts_with(dhcp::LEASES) {
        // Records, the pointers in `addresses/`, and any kind of file that is added later.
        return !is_shared_state(path);
    }
    let is_lease = leased_address(path).is_some();
    let is_witness = is_in(".cleat") && path.is_symlink();
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_unfinished = name.starts_with(".cleat-new-");
    is_lease || is_witness || is_unfinished || is_in("cni/flannel") || is_in("cni/tuning")
}

/// Whether a file under /run/cleat belongs to the node or to a bridge.
fn is_shared_state(path: &Path) -> bool {
    let name = file_name(path);
    let starts = ["hints.", "bridge-", "iptables."];
    name == "lock" || starts.iter().any(|start| name.starts_with(start))
}

fn is_pod_nftables_object(object: &Value) -> bool {
    if let Some(set) = object.get("set").or(object.get("map")) {
        return set["table"] == "cleat" && !set["elem"].is_null();
    }
    if let Some(table) = object.get("table") {
        return text(&table["name"]).starts_with("cleat-");
    }
    if let Some(chain) = object.get("chain") {
        return text(&chain["name"]).starts_with("cni-br-iface-");
    }
    let rule = &object["rule"];
    text(&rule["table"]).starts_with("cni_")
        && REFERENCE_POD_CHAINS.contains(&text(&rule["chain"]).as_str())
        && rule["comment"].is_string()
}

fn is_pod_iptables_line(line: &str) -> bool {
    line.starts_with(":CNI-DN-")
        || line.starts_with(":CNI-SN-")
        || line.strip_prefix(":CNI-").is_some_and(is_hash)
        || (line.starts_with("-A CNI-FORWARD") && line.ends_with("-j ACCEPT"))
}

fn is_hash(name: &str) -> bool {
    name.len() > SHORTEST_HASH && name.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn leased_address(path: &Path) -> Option<IpAddr> {
    file_name(path).parse().ok()
}

fn file_name(path: &Path) -> &str {
    path.file_name().and_then(OsStr::to_str).unwrap_or_default()
}

/// Every file and symbolic link below a directory. A directory that has gone has none.
fn files_under(dir: &Path) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(dir) else {
        return vec![];
    };
    let mut files = vec![];
    for entry in entries.flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            files.extend(files_under(&entry.path()));
        } else {
            files.push(entry.path());
        }
    }
    files
}
