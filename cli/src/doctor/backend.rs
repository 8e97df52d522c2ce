//! Rules that would go to a backend which the node's other tools cannot see.

use cleat_cni::Result;
use cleat_engine::node::{Backend, Settings, settings};
use cleat_engine::rules::choice;

use super::finding::{Finding, Findings};
use crate::output::listed;
use crate::survey::{Network, Stage, Survey};

/// Reports the networks that default to nftables on a node that needs iptables.
pub fn check<'a>(survey: &'a Survey, findings: &mut Findings<'a>) -> Result<()> {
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
    findings.push(Finding {
        check: "needs-iptables",
        what: "The node needs the iptables backend, and Cleat uses nftables".into(),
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
