//! Live pods' rules that are lost, or that are in a backend which the node's other tools cannot see.

use cleat_cni::Result;
use cleat_plugins::Node;
use cleat_plugins::attachment::{Record, Tag};
use cleat_plugins::rules::{self, Backend, need};
use cleat_plugins::settings::{self, Settings};

use super::finding::names;
use super::{Finding, Findings};
use crate::output::{counted, listed};
use crate::survey::{Network, Survey};

pub fn check<'a>(survey: &'a Survey, findings: &mut Findings<'a>) -> Result<()> {
    let (node, mut lost) = (&survey.node, Vec::new());
    for entry in &survey.entries {
        let Some((record, _)) = entry.record.as_ref().filter(|(_, life)| !life.is_dead()) else {
            continue;
        };
        lost.extend(missing(node, &record.tag())?.map(|rule| (entry, rule)));
    }
    if let Some((first, rule)) = lost.first() {
        let pods = counted(lost.len(), "running pod");
        findings.push(Finding {
            check: "lost-rules",
            what: format!("The firewall has lost rules of {pods}"),
            evidence: format!("for {}, {rule} is missing", first.name()),
            affected: format!(
                "the host ports and outgoing traffic of {}",
                names(lost.iter().map(|(entry, _)| *entry))
            ),
            ..Finding::repaired_by(move || {
                rules::restore_all(node)
                    .map(|()| node.repaired(format!("put back the lost rules of {pods}")))
            })
        });
    }
    let undecided: Vec<&Network> = survey
        .in_effect()
        .filter(|network| takes_default_backend(network))
        .collect();
    if let Some(reason) = (!undecided.is_empty())
        .then(need::for_iptables)
        .transpose()?
        .flatten()
    {
        findings.push(Finding {
            check: "needs-iptables",
            what: "The node needs the iptables backend, and Cleat uses nftables".into(),
            evidence: reason,
            affected: format!(
                "the masquerading and host ports of {}",
                listed(undecided.iter().map(|it| &it.list.name))
            ),
            remedy: format!(
                r#"run `cleat install` again, or put {{"backend": "iptables"}} in {}; new pods then get it"#,
                settings::FILE
            ),
            ..Finding::default()
        });
    }
    Ok(())
}

/// Under the attachment's lock, since a record is written before its rules.
fn missing(node: &Node, tag: &Tag) -> Result<Option<String>> {
    let _lock = node.lock_attachment(tag)?;
    Record::load(node, tag)?.map_or(Ok(None), |record| rules::missing(node, &record))
}

/// Whether the network has NAT rules for which nobody has chosen a backend.
fn takes_default_backend(network: &Network) -> bool {
    network.stages.iter().any(|stage| {
        let key = match (&*stage.name, &network.wiring) {
            ("portmap", _) => "backend",
            ("bridge" | "ptp", Some(wiring)) if wiring.keys.ip_masq => "ipMasqBackend",
            _ => return false,
        };
        stage.call.nested::<Backend>(&[key]) == Ok(None)
            && Settings::for_config(&stage.call.config)
                .is_ok_and(|settings| settings.backend.is_none())
    })
}
