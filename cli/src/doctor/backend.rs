//! Rules that would go to a backend which the node's other tools cannot see, or that is switched off.

use cleat_cni::Result;
use cleat_engine::node::{Backend, Settings, settings};
use cleat_engine::rules::choice;
use cleat_net::nft_listing;

use super::affected::names;
use super::finding::{Finding, Findings};
use crate::output::listed;
use crate::survey::{Entry, Network, Stage, Survey};

pub fn check<'a>(survey: &'a Survey, findings: &mut Findings<'a>) -> Result<()> {
    report_dormant_tables(survey, findings)?;
    report_need_for_iptables(survey, findings)
}

fn report_dormant_tables(survey: &Survey, findings: &mut Findings) -> Result<()> {
    let mut pods: Vec<&Entry> = survey.entries.iter().collect();
    pods.retain(|pod| pod.living_record().is_some());
    if pods.is_empty() {
        return Ok(());
    }
    for chain in nft_listing::base_chains(survey.node.nft()?)? {
        if chain.is_dormant && chain.table.name == "cleat" {
            let table = format!("{} cleat", chain.table.layer.word());
            findings.push(Finding {
                check: "dormant-table",
                what: "Someone has switched Cleat's rules off".into(),
                evidence: format!("the nftables table {table} has the flag dormant"),
                affected: format!("the rules of {}", names(pods.iter().copied())),
                remedy: format!("nft add table {table}"),
                ..Finding::default()
            });
        }
    }
    Ok(())
}

/// Reports the networks that default to nftables on a node that needs iptables.
fn report_need_for_iptables(survey: &Survey, findings: &mut Findings) -> Result<()> {
    let mut on_default = Vec::new();
    for network in survey.lists_in_effect() {
        let mut stages = network.stages.iter();
        if stages.any(|stage| takes_default_backend(network, stage)) {
            on_default.push(&network.list.name);
        }
    }
    if on_default.is_empty() || has_chosen_iptables(survey) {
        return Ok(());
    }
    let Some(reason) = choice::reason_for_iptables()? else {
        return Ok(());
    };
    // Each ADD sees the admin's rules for itself, so the pods after the reference's will follow them too.
    let mut pods = survey.entries.iter();
    let has_only_the_references = !survey.entries.is_empty() && pods.all(|it| it.record.is_none());
    if has_only_the_references && choice::reader_of_ports().is_none() {
        return Ok(());
    }
    findings.push(Finding {
        check: "needs-iptables",
        what: "The node needs the iptables backend, and its settings do not choose that".into(),
        evidence: reason,
        affected: format!("the masquerading and host ports of {}", listed(on_default)),
        remedy: format!(
            "run `cleat install` again, or put {{\"backend\": \"iptables\"}} in {}; \
             new pods then get it",
            settings::FILE
        ),
        ..Finding::default()
    });
    Ok(())
}

/// Whether some pods have NAT rules, and their ADDs have put all of those in iptables.
fn has_chosen_iptables(survey: &Survey) -> bool {
    let mut backends = Vec::new();
    for pod in &survey.entries {
        if let Some((record, _)) = &pod.record {
            backends.extend(record.masquerade);
            backends.extend(record.ports.as_ref().map(|ports| ports.backend));
        }
    }
    !backends.is_empty() && !backends.contains(&Backend::Nftables)
}

/// Whether the stage writes NAT rules for which nobody has chosen a backend.
fn takes_default_backend(network: &Network, stage: &Stage) -> bool {
    let veth_plugin = network.veth_plugin.as_ref();
    let masquerades = veth_plugin.is_some_and(|veth_plugin| veth_plugin.keys.ip_masq);
    let backend_key = match stage.plugin_name() {
        "portmap" => "backend",
        "bridge" | "ptp" if masquerades => "ipMasqBackend",
        _ => return false,
    };
    if stage.call.nested::<Backend>(&[backend_key]) != Ok(None) {
        return false;
    }
    Settings::for_config(&stage.call.config).is_ok_and(|settings| settings.backend.is_none())
}
