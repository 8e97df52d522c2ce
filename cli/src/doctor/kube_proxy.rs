//! A kube-proxy that has lost its rules, so that no Service answers.

use cleat_cni::Result;
use cleat_net::Family;

use super::affected::names;
use super::finding::{Finding, Findings};
use crate::kube_proxy::{self, Rules};
use crate::survey::{Entry, Survey};

pub fn check<'a>(survey: &'a Survey, findings: &mut Findings<'a>) -> Result<()> {
    let firewall = survey.firewall()?;
    let living = survey.entries.iter().filter(|pod| !pod.life().is_dead());
    let pods: Vec<&Entry> = living.filter(|pod| pod.is_kubernetes_pod()).collect();
    let has_family = |family: &Family| {
        let mut addresses = pods.iter().flat_map(|pod| pod.addresses());
        addresses.any(|ip| Family::of(ip) == *family)
    };
    let families: Vec<Family> = Family::BOTH.into_iter().filter(has_family).collect();
    let states = |families: &[Family]| -> Vec<Rules> {
        let of_family = |family: &Family| kube_proxy::rules(firewall, *family);
        families.iter().map(of_family).collect()
    };
    // A cluster may have Services in only the first of its pods' families.
    let are_lost = match states(&families)[..] {
        [] => !states(&Family::BOTH).contains(&Rules::InPlace),
        [first] => first != Rules::InPlace,
        [first, second, ..] => first != Rules::InPlace || second == Rules::Emptied,
    };
    if !are_lost {
        return Ok(());
    }
    // Chains that are left prove nothing: kube-proxy may have been replaced since.
    let Some(sign) = kube_proxy::sign_of_life()? else {
        if !pods.is_empty() {
            survey.note_unchecked("Services, since the node shows no kube-proxy".into());
        }
        return Ok(());
    };
    let callers = if pods.is_empty() {
        "the node and every new pod".into()
    } else {
        names(pods)
    };
    findings.push(Finding {
        check: "kube-proxy",
        what: "kube-proxy's rules are gone".into(),
        evidence: format!(
            "{sign}, but neither KUBE-SERVICES nor the nftables table kube-proxy leads to any Service"
        ),
        affected: format!("every call to a Service, such as DNS, from {callers}"),
        remedy: kube_proxy::REMEDY.into(),
        ..Finding::default()
    });
    Ok(())
}
