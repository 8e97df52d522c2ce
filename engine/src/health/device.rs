//! Comparing the pod's interface and its device with what their ADD made.

use cleat_cni::{Error, Result};

use super::interface::interface_differences;
use crate::difference::Difference;
use crate::driver::{Driver, Expected};
use crate::plan::Plan;

pub fn differences(
    expected: &Expected,
    driver: &dyn Driver,
    plan: &Plan,
) -> Result<Vec<Difference>> {
    let mut differences = interface_differences(expected, plan.link_state)?;
    differences.extend(driver.differences(expected)?);
    Ok(differences)
}

/// CHECK's answer: an error that names the first difference, if there is one.
pub fn fail_on_any(differences: impl IntoIterator<Item = Difference>) -> Result<()> {
    let mut differences = differences.into_iter();
    match differences.find(|difference| difference.part.fails_check()) {
        Some(first) => Err(Error::mismatch(first.text)),
        None => Ok(()),
    }
}
