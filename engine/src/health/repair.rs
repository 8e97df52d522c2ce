//! Putting back what an attachment has lost, under its running pod.

use cleat_cni::{Error, Errors, Result, Verb};

use super::compare::{Device, Examination, compare};
use super::interface::{restore_addresses, restore_routes};
use super::subject::Subject;
use super::wanted_rules::missing_rules;
use crate::difference::{Cure, Difference, Part};
use crate::node::Node;
use crate::plugin::{Engine, Health};
use crate::record::{Parts, Record};
use crate::rules::{self, localnet, reference};

/// Reports each difference that it has cured. It fails if one that it should cure is left.
pub fn repair(engine: Engine, subject: &Subject) -> Result<()> {
    let Some(examination) = Examination::begin(engine, subject)? else {
        return Ok(());
    };
    let before = curable(examination.compare()?.differences);
    if before.is_empty() {
        return Ok(());
    }
    let mut errors = Errors::default();
    errors.note(repair_device(&examination));
    errors.note(repair_rules(&examination));
    errors.note(reopen_loopback(&examination));
    errors.note(repeat_chained_plugins(examination, &before));

    let left = curable(compare(engine, subject)?.differences);
    let pod = match subject.args.name() {
        Some(name) => format!("pod {name}"),
        None => format!("container {:.12}", subject.owner.container),
    };
    for cured in before
        .iter()
        .filter(|difference| !left.contains(difference))
    {
        engine.node.note_change();
        engine
            .node
            .report_repair(format!("mended {pod}: {}", cured.text));
    }
    if let Some(first) = left.first() {
        let mut error = errors
            .finish()
            .err()
            .unwrap_or(Error::mismatch(&first.text));
        error.message += &format!(" ({pod})");
        return Err(error);
    }
    Ok(())
}

fn curable(mut differences: Vec<Difference>) -> Vec<Difference> {
    differences.retain(|difference| difference.cure == Cure::Repair);
    differences
}

fn repair_device(examination: &Examination) -> Result<()> {
    let Device::Opened(opened) = examination.open_device()? else {
        return Ok(());
    };
    let damage = curable(examination.faults_of(&opened)?);
    if damage.is_empty() {
        return Ok(());
    }
    let expected = examination.expected(&opened);
    let is_pod_damaged = damage.iter().any(|fault| fault.part.is_in_the_pod());
    if is_pod_damaged {
        restore_addresses(&expected, opened.wanted.plan.link_state)?;
    }
    opened.wanted.driver.repair(&expected, &damage)?;
    if is_pod_damaged {
        restore_routes(&expected)?;
    }
    Ok(())
}

fn repair_rules(examination: &Examination) -> Result<()> {
    let node = examination.engine.node;
    if let Some(record) = &examination.record
        && rules::is_attached(node, record)
        && missing_rules(node, record)?.is_some()
    {
        rules::restore_all(node)?;
    }
    let wanted = examination.rules_of_the_reference()?;
    for part in [Parts::INTERFACE, Parts::PORTS, Parts::FIREWALL] {
        let wanted = wanted.with_only(part);
        if missing_rules(node, &wanted)?.is_some() {
            let _lock = node.lock_rules()?;
            refuse_if_a_port_is_taken(node, &wanted)?;
            reference::restore(node, &wanted)?;
        }
    }
    Ok(())
}

/// The setting goes with a bridge that is deleted.
fn reopen_loopback(examination: &Examination) -> Result<()> {
    let left = examination.compare()?.differences;
    if let Some(ports) = examination.ports()?
        && left.iter().any(|fault| fault.part == Part::Loopback)
    {
        localnet::reopen(examination.engine.node, &ports)?;
    }
    Ok(())
}

/// While the rules were lost, nothing kept the pod's host ports from a new pod.
fn refuse_if_a_port_is_taken(node: &Node, wanted: &Record) -> Result<()> {
    let Some(ports) = &wanted.ports else {
        return Ok(());
    };
    for other in Record::all(node)? {
        let Some(held) = &other.ports else {
            continue;
        };
        let mut mappings = ports.mappings.iter();
        let taken = mappings.find(|ours| held.mappings.iter().any(|held| held.overlaps(ours)));
        if let Some(mapping) = taken
            && rules::is_attached(node, &other)
        {
            return Err(Error::conflict(format!(
                "host port {mapping} has gone to {} meanwhile; stop one of the two",
                other.describe()
            )));
        }
    }
    Ok(())
}

/// Their ADDs take the attachment's lock themselves, so the examination ends first.
fn repeat_chained_plugins(examination: Examination, damage: &[Difference]) -> Result<()> {
    let engine = examination.engine;
    let lost = examination.lost_on_the_node()?;
    let has_new_routes = damage
        .iter()
        .any(|fault| matches!(fault.part, Part::Address | Part::Route));
    let mut repeated = Vec::new();
    for (index, (plugin, call)) in examination.calls.iter().enumerate() {
        let follows_routes = has_new_routes && matches!(plugin.health, Health::AfterRoutes);
        if follows_routes || lost.iter().any(|(of_call, _)| *of_call == index) {
            repeated.push((*plugin, call.clone()));
        }
    }
    drop(examination);
    for (plugin, mut call) in repeated {
        call.env.verb = Verb::Add;
        engine.run(plugin, &call)?;
    }
    Ok(())
}
