//! The rules that a config calls for, and whether they are in place.

use cleat_cni::{Call, Mac, Result};

use crate::difference::{Difference, Part};
use crate::driver::Expected;
use crate::node::Node;
use crate::plan::Plan;
use crate::record::Record;
use crate::rules;

/// Names one of the rules of `wanted` that is not in place.
pub fn missing_rules(node: &Node, wanted: &Record) -> Result<Option<Difference>> {
    let text =
        rules::missing(node, wanted)?.map(|rule| format!("{rule} is missing from the firewall"));
    Ok(text.map(|text| Difference::lost(Part::Rules, text)))
}

/// The config says which rules there should be. Their details may have changed since the ADD, so
/// those come from the record if there is one.
pub fn wanted_rules(call: &Call, plan: &Plan, expected: &Expected) -> Result<Record> {
    let mut wanted = Record::new(call)?;
    wanted.addresses = expected.result.addresses_of(&expected.pod.ifname);
    if let Some(configured) = plan.masquerade_in(expected.node) {
        wanted.masquerade = Some(configured);
        wanted.unmasqueraded = plan.unmasqueraded.clone();
        if let Some(record) = expected.record.filter(|record| record.masquerade.is_some()) {
            wanted.masquerade = record.masquerade;
            wanted.unmasqueraded = record.unmasqueraded.clone();
        }
    }
    if plan.spoof_guard {
        let recorded = expected.record.and_then(|record| record.spoof_guard);
        wanted.spoof_guard = Some(recorded.unwrap_or(Mac(expected.interface.mac)));
    }
    Ok(wanted)
}
