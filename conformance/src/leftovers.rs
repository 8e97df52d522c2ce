//! Finds what pods have left on a node. Bridges, shared chains and locks may stay.

use std::fs;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use crate::Node;
use crate::kernel::text;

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
    pub fn leftovers(&self) -> Vec<String> {
        let links = ["veth", "ifb"]
            .into_iter()
            .flat_map(|kind| self.links_of_kind(kind));
        let files = self.enter(|| {
            [
                files_under("/var/lib".as_ref()),
                files_under("/run".as_ref()),
            ]
            .concat()
        });
        let files = files
            .into_iter()
            .filter(|path| is_pod_state(path))
            .map(|path| path.display().to_string());
        let iptables = self.iptables().into_iter().filter(|line| is_pod_rule(line));
        links
            .chain(files)
            .chain(self.nftables_leftovers())
            .chain(iptables)
            .collect()
    }

    /// The leased addresses of a network in host-local's default store, in order.
    pub fn leases(&self, network: &str) -> Vec<IpAddr> {
        let files = self.enter(|| files_under(&Path::new("/var/lib/cni/networks").join(network)));
        let leases = files.iter().filter(|path| !path.is_symlink());
        let mut addresses: Vec<_> = leases.filter_map(|path| leased_address(path)).collect();
        addresses.sort();
        addresses
    }

    fn nftables_leftovers(&self) -> Vec<String> {
        let objects = self.ruleset().into_iter().filter(|object| {
            let set = object.get("set").or(object.get("map"));
            let (rule, chain) = (&object["rule"], &object["chain"]);
            set.is_some_and(|set| set["table"] == "cleat" && !set["elem"].is_null())
                || text(&object["table"]["name"]).starts_with("cleat-")
                || text(&chain["name"]).starts_with("cni-br-iface-")
                || (text(&rule["table"]).starts_with("cni_")
                    && has_pod_comment(&text(&rule["chain"]), rule))
        });
        objects.map(|object| object.to_string()).collect()
    }
}

/// In the reference's nftables tables, these chains hold one commented rule for each pod.
fn has_pod_comment(chain: &str, rule: &serde_json::Value) -> bool {
    [
        "hostports",
        "hostip_hostports",
        "masquerading",
        "masq_checks",
    ]
    .contains(&chain)
        && rule["comment"].is_string()
}

fn is_pod_rule(line: &str) -> bool {
    let is_hash = |name: &str| name.len() > 16 && name.bytes().all(|byte| byte.is_ascii_hexdigit());
    line.starts_with(":CNI-DN-")
        || line.starts_with(":CNI-SN-")
        || line.strip_prefix(":CNI-").is_some_and(is_hash)
        || (line.starts_with("-A CNI-FORWARD") && line.ends_with("-j ACCEPT"))
}

fn is_pod_state(path: &Path) -> bool {
    let is_in = |dir: &str| path.parent().is_some_and(|parent| parent.ends_with(dir));
    leased_address(path).is_some()
        || (is_in(".cleat") && path.is_symlink())
        || (path.starts_with("/run/cleat") && is_in("attachments"))
        || is_in("cni/flannel")
        || is_in("cni/tuning")
}

fn leased_address(path: &Path) -> Option<IpAddr> {
    path.file_name()?.to_str()?.parse().ok()
}

fn files_under(dir: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries
        .flat_map(|entry| match entry.file_type() {
            Ok(kind) if kind.is_dir() => files_under(&entry.path()),
            _ => vec![entry.path()],
        })
        .collect()
}
