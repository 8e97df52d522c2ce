//! `cleat metrics`.

use cleat_cni::Result;

use crate::output::print;
use crate::survey::{Places, Survey};
use crate::{doctor, metrics};

pub fn run(places: &Places) -> Result<()> {
    let survey = Survey::take(places);
    let findings = doctor::examine(&survey);
    print(metrics::encode(&metrics::registry_of(&survey, &findings))?.as_bytes());
    survey.report_unseen();
    Ok(())
}
