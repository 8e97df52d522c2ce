//! Finding the pod that the operator names, and opening the pods on a packet's way.

use std::cell::OnceCell;

use cleat_cni::{Code, Error, Result, text};
use cleat_engine::difference::{Difference, Part};
use cleat_engine::health::{self, Subject};
use cleat_net::Namespace;

use super::inside::Inside;
use crate::output::listed;
use crate::survey::{Entry, Survey, subjects};

/// The attachments of the one running container that has this name, address or start of an ID.
pub fn find<'a>(survey: &'a Survey, given: &str) -> Result<Vec<&'a Entry>> {
    let address = given.parse().ok();
    let is_exactly = |entry: &Entry| {
        entry.pod.as_deref() == Some(given)
            || entry.container == given
            || address.is_some_and(|ip| entry.addresses_in_use().contains(&ip))
    };
    let is_in_short = |entry: &Entry| {
        let name = entry.pod.as_deref().and_then(|pod| pod.split_once('/'));
        name.is_some_and(|(_, name)| name == given)
            || (!given.is_empty() && entry.container.starts_with(given))
    };
    let living = || survey.entries.iter().filter(|it| !it.life().is_dead());
    let mut named: Vec<&Entry> = living().filter(|it| is_exactly(it)).collect();
    if named.is_empty() {
        named = living().filter(|it| is_in_short(it)).collect();
    }
    let given = text::quoted(given);
    let Some(first) = named.first() else {
        let problem = format!("no running pod has the name or address {given}; see `cleat ls`");
        return Err(Error::new(Code::CONFIG, problem));
    };
    if named.iter().any(|other| other.container != first.container) {
        let all = listed(
            named
                .iter()
                .map(|it| format!("{} ({:.12})", it.name(), it.container)),
        );
        let problem = format!("{given} may be {all}; give an address, or the container's ID");
        return Err(Error::new(Code::CONFIG, problem));
    }
    Ok(living()
        .filter(|it| it.container == first.container)
        .collect())
}

/// The running pods, each of which is opened when a packet first comes to it.
pub struct Pods<'a> {
    survey: &'a Survey,
    all: Vec<Pod<'a>>,
}

struct Pod<'a> {
    entry: &'a Entry,
    subject: Subject,
    inside: OnceCell<Result<Option<Inside<'a>>>>,
}

impl<'a> Pods<'a> {
    pub fn of(survey: &'a Survey) -> Result<Pods<'a>> {
        let mut all = Vec::new();
        for (entry, subject) in subjects::all(survey)? {
            all.push(Pod {
                entry,
                subject,
                inside: OnceCell::new(),
            });
        }
        Ok(Pods { survey, all })
    }

    /// `None` if its namespace cannot be found, or is not where its packets end.
    pub fn inside(&self, entry: &Entry) -> Result<Option<&Inside<'a>>> {
        let Some(pod) = self.all.iter().find(|pod| std::ptr::eq(pod.entry, entry)) else {
            return Ok(None);
        };
        match pod.inside.get_or_init(|| self.open(pod)) {
            Ok(inside) => Ok(inside.as_ref()),
            Err(error) => Err(error.clone()),
        }
    }

    /// How the node differs from what the pod's ADD left.
    pub fn differences(&self, entry: &Entry) -> Result<Vec<Difference>> {
        let Some(pod) = self.all.iter().find(|pod| std::ptr::eq(pod.entry, entry)) else {
            return Ok(Vec::new());
        };
        let engine = cleat_plugins::engine(&self.survey.node);
        Ok(health::compare(engine, &pod.subject)?.differences)
    }

    fn open(&self, pod: &Pod<'a>) -> Result<Option<Inside<'a>>> {
        let name = pod.entry.name();
        let namespace = pod.subject.netns.as_deref().map(Namespace::open);
        let Some(namespace) = namespace.transpose()?.flatten() else {
            let what = format!("the inside of {name}, whose namespace has no path");
            self.survey.note_unchecked(what);
            return Ok(None);
        };
        let inside = Inside::open(pod.entry, namespace)?;
        if inside.has_all_addresses() {
            return Ok(Some(inside));
        }
        let mut parts = self.differences(pod.entry)?.into_iter().map(|it| it.part);
        if parts.any(Part::is_in_the_pod) || pod.entry.link.is_none() {
            return Ok(Some(inside));
        }
        let what = format!(
            "the inside of {name}, which has given up an address, as for a virtual machine"
        );
        self.survey.note_unchecked(what);
        Ok(None)
    }
}
