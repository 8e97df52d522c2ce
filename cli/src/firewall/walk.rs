//! A packet's ways through one base chain, and the chains that it leads to.

use super::decision::{Applied, Decision, Effect, Fate, Passage};
use super::packet::Packet;
use super::place::Place;
use super::ruleset::{Action, BaseChain, Branch, Rule, Table};

/// The kernel allows no deeper nesting of nftables chains.
const MAX_DEPTH: usize = 16;
/// A walk that would take more branches than this is given up.
const MAX_BRANCHES: usize = 100_000;

/// The passages through the chain. Those that have passed go on to the hook's next chain.
pub(super) fn through<'a>(
    table: &'a Table,
    base_chain: &'a BaseChain,
    place: &Place,
    start: Passage<'a>,
) -> Vec<Passage<'a>> {
    let mut walk = Walk {
        table,
        base_chain,
        place,
        path: Vec::new(),
        ended: Vec::new(),
        branches: 0,
    };
    for mut undecided in walk.follow(&base_chain.name, vec![start]) {
        if base_chain.drops_by_default {
            walk.note(&mut undecided, Effect::Drop);
            undecided.fate = Fate::Dropped;
        }
        merge(&mut walk.ended, undecided);
    }
    walk.ended
}

/// Two passages with the same packet and fate count as one. A sure one stands for a doubtful one.
pub(super) fn merge<'a>(passages: &mut Vec<Passage<'a>>, new: Passage<'a>) {
    let mut known = passages.iter_mut();
    match known.find(|known| known.fate == new.fate && known.packet == new.packet) {
        Some(known) if known.doubt.is_some() && new.doubt.is_none() => *known = new,
        Some(_) => {}
        None => passages.push(new),
    }
}

struct Walk<'a, 'p> {
    table: &'a Table,
    base_chain: &'a BaseChain,
    place: &'p Place<'p>,
    /// The jumps that have led to the current rule, and that rule.
    path: Vec<Applied<'a>>,
    /// The passages about which the base chain has decided.
    ended: Vec<Passage<'a>>,
    branches: usize,
}

/// Where a passage goes on, if a rule has not decided about it.
#[derive(Default)]
struct Onward<'a> {
    at_next_rule: Vec<Passage<'a>>,
    in_calling_chain: Vec<Passage<'a>>,
}

impl<'a> Walk<'a, '_> {
    /// Returns the passages that come back from the chain undecided.
    fn follow(&mut self, chain: &str, entering: Vec<Passage<'a>>) -> Vec<Passage<'a>> {
        let mut current = entering;
        let mut onward = Onward::default();
        for rule in self.table.rules_of(chain) {
            for passage in current.drain(..) {
                let branches = rule.body.apply(&passage.packet, self.place);
                for branch in &branches {
                    self.take(rule, branch, passage.clone(), &mut onward);
                }
                if branches.is_empty() {
                    merge(&mut onward.at_next_rule, passage);
                }
            }
            std::mem::swap(&mut current, &mut onward.at_next_rule);
            if current.is_empty() {
                break;
            }
        }
        for passage in current {
            merge(&mut onward.in_calling_chain, passage);
        }
        onward.in_calling_chain
    }

    fn take(
        &mut self,
        rule: &'a Rule,
        branch: &Branch,
        mut passage: Passage<'a>,
        onward: &mut Onward<'a>,
    ) {
        self.branches += 1;
        let member = branch.member.clone();
        self.path.push(Applied { rule, member });
        if branch.is_doubtful {
            passage.doubt = passage.doubt.or(Some(rule));
        }
        self.note_changes(&mut passage, &branch.packet);
        passage.packet = branch.packet;

        let is_too_much = self.path.len() > MAX_DEPTH || self.branches > MAX_BRANCHES;
        match &branch.action {
            Action::Continue => merge(&mut onward.at_next_rule, passage),
            Action::Return => merge(&mut onward.in_calling_chain, passage),
            Action::Translate => merge(&mut self.ended, passage),
            Action::Accept => self.end(passage, Effect::Accept, Fate::Passed),
            Action::Drop => self.end(passage, Effect::Drop, Fate::Dropped),
            Action::Jump(chain) if !is_too_much => {
                for returned in self.follow(chain, vec![passage]) {
                    merge(&mut onward.at_next_rule, returned);
                }
            }
            Action::Goto(chain) if !is_too_much => {
                for returned in self.follow(chain, vec![passage]) {
                    merge(&mut onward.in_calling_chain, returned);
                }
            }
            Action::Unknown | Action::Jump(_) | Action::Goto(_) => {
                passage.doubt = Some(rule);
                self.end(passage, Effect::Unknown, Fate::Unknown);
            }
        }
        self.path.pop();
    }

    fn note_changes(&self, passage: &mut Passage<'a>, changed: &Packet) {
        let packet = passage.packet;
        if packet.ends != changed.ends {
            let before = packet.ends;
            let after = changed.ends;
            self.note(passage, Effect::Translate { before, after });
        }
        if packet.flow.is_tracked && !changed.flow.is_tracked {
            self.note(passage, Effect::Untrack);
        }
        // A nat chain may clear a mark that it has just acted on, as kube-proxy's does.
        if let (Some(before), Some(after)) = (packet.mark, changed.mark)
            && before & !after != 0
            && !self.base_chain.is_nat
        {
            self.note(passage, Effect::Unmark(before & !after));
        }
    }

    fn end(&mut self, mut passage: Passage<'a>, effect: Effect, fate: Fate) {
        self.note(&mut passage, effect);
        passage.fate = fate;
        merge(&mut self.ended, passage);
    }

    fn note(&self, passage: &mut Passage<'a>, effect: Effect) {
        passage.decisions.push(Decision {
            effect,
            table: self.table,
            base_chain: self.base_chain,
            path: self.path.clone(),
        });
    }
}
