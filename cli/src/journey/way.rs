//! One course that a packet may take, with all that has happened on it.

use cleat_cni::Result;
use cleat_net::rtnl::Link;

use super::station::Station;
use crate::firewall::{Decision, Effect, Fate, Firewall, Packet, Passage, Place, Rule};
use crate::output::shell_word;

/// Who sends or gets a packet.
#[derive(Clone, Copy)]
pub enum Party<'a> {
    Pod(&'a Station<'a>),
    Node,
    /// Whatever lies behind this link.
    Outside(&'a Link),
    /// The packet has stayed in its pod, or has left by a link that does not pass the node.
    Elsewhere,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    Route,
    Link,
    Bridge,
    Nat,
    Filter,
    WayOut,
    Arrival,
    Answer,
}

#[derive(Clone)]
pub enum Step<'a> {
    Said(Stage, String),
    Decided(Decision<'a>),
}

#[derive(Clone)]
pub enum Stop<'a> {
    Dropped(Decision<'a>),
    /// A rule has done something that cannot be followed. The packet may well arrive.
    Unknown,
    Blocked {
        obstacle: Obstacle,
        text: String,
        remedy: String,
    },
}

/// What stops a packet, other than a rule.
#[derive(Clone, Copy, PartialEq)]
pub enum Obstacle {
    /// A pod's link or bridge.
    PodLink,
    /// The link by which it would leave the node.
    Uplink,
    Isolation,
    Hairpin,
    Route,
    /// No pod has the address.
    Nobody,
    /// It comes back to its pod with the pod's own address as its source.
    OwnAddress,
    /// The answer comes from another address than the one that was called.
    UntranslatedAnswer,
    /// It needs NAT, and a rule has kept it from conntrack.
    Untracked,
    /// It needs NAT, and the rule for that is lost or leads nowhere.
    LostNat,
    /// ARP or neighbour discovery fails.
    Neighbour,
}

#[derive(Clone)]
pub struct Way<'a> {
    pub packet: Packet,
    /// The sender until the packet has arrived, and then the receiver.
    pub party: Party<'a>,
    /// Who got the first packet.
    pub receiver: Option<Party<'a>>,
    pub steps: Vec<Step<'a>>,
    /// A rule that could not be judged, and that was taken to apply.
    pub doubt: Option<&'a Rule>,
    pub stop: Option<Stop<'a>>,
    /// The link to take as leading to the destination, for which the node has no route.
    pub assumed_exit: Option<&'a Link>,
}

impl<'a> Way<'a> {
    pub fn new(sender: Party<'a>, packet: Packet) -> Way<'a> {
        Way {
            packet,
            party: sender,
            receiver: None,
            steps: Vec::new(),
            doubt: None,
            stop: None,
            assumed_exit: None,
        }
    }

    pub fn say(&mut self, stage: Stage, text: String) {
        self.steps.push(Step::Said(stage, text));
    }

    pub fn block(mut self, obstacle: Obstacle, text: String, remedy: String) -> Ways<'a> {
        self.stop = Some(Stop::Blocked {
            obstacle,
            text,
            remedy,
        });
        self.into()
    }

    /// Stops here if the link passes nothing.
    pub fn over(self, link: &Link, obstacle: Obstacle) -> Ways<'a> {
        let name = &link.name;
        if !link.up {
            let remedy = format!("ip link set {} up", shell_word(name));
            return self.block(obstacle, format!("{name} is down"), remedy);
        }
        if !link.running {
            let remedy = format!("find out why the far end of {name} is down");
            return self.block(obstacle, format!("{name} has no carrier"), remedy);
        }
        self.into()
    }

    /// The ways through the chains of one hook.
    pub fn pass(self, firewall: &'a Firewall, place: &Place) -> Ways<'a> {
        let mut passages = firewall.pass(place, self.packet);
        let last = passages.pop();
        let mut ways = Vec::new();
        for passage in passages {
            ways.push(self.clone().after(passage));
        }
        if let Some(passage) = last {
            ways.push(self.after(passage));
        }
        Ways(ways)
    }

    fn after(mut self, mut passage: Passage<'a>) -> Way<'a> {
        self.packet = passage.packet;
        self.doubt = self.doubt.or(passage.doubt);
        self.stop = match passage.fate {
            Fate::Passed => None,
            Fate::Dropped => passage.decisions.pop().map(Stop::Dropped),
            Fate::Unknown => Some(Stop::Unknown),
        };
        let decisions = passage.decisions.into_iter();
        self.steps.extend(decisions.map(Step::Decided));
        self
    }

    /// Forgets what came after the first packet's way.
    pub fn end_before_the_answer(&mut self, stop: Stop<'a>) {
        let is_answer = |step: &Step| matches!(step, Step::Said(Stage::Answer, _));
        if let Some(answer) = self.steps.iter().position(is_answer) {
            self.steps.truncate(answer);
        }
        self.stop = Some(stop);
    }

    pub fn decisions(&self) -> impl Iterator<Item = &Decision<'a>> {
        self.steps.iter().filter_map(|step| match step {
            Step::Decided(decision) => Some(decision),
            Step::Said(..) => None,
        })
    }

    /// The decision that gave the first packet another destination.
    pub fn redirection(&self) -> Option<&Decision<'a>> {
        self.decisions().find(|decision| match decision.effect {
            Effect::Translate { before, after } => before.destination != after.destination,
            _ => false,
        })
    }
}

/// All courses of one packet.
#[derive(Default)]
pub struct Ways<'a>(pub Vec<Way<'a>>);

impl<'a> From<Way<'a>> for Ways<'a> {
    fn from(way: Way<'a>) -> Ways<'a> {
        Ways(vec![way])
    }
}

impl<'a> Ways<'a> {
    /// Goes on with each way that has not stopped.
    pub fn then(self, mut next: impl FnMut(Way<'a>) -> Ways<'a>) -> Ways<'a> {
        let mut ways = Vec::new();
        for way in self.0 {
            match way.stop {
                Some(_) => ways.push(way),
                None => ways.extend(next(way).0),
            }
        }
        Ways(ways)
    }

    /// The same, for a part of the way about which the kernel is asked.
    pub fn try_then(self, mut next: impl FnMut(Way<'a>) -> Result<Ways<'a>>) -> Result<Ways<'a>> {
        let mut ways = Vec::new();
        for way in self.0 {
            match way.stop {
                Some(_) => ways.push(way),
                None => ways.extend(next(way)?.0),
            }
        }
        Ok(Ways(ways))
    }

    pub fn pass(self, firewall: &'a Firewall, place: &Place) -> Ways<'a> {
        self.then(|way| way.pass(firewall, place))
    }

    pub fn say(mut self, stage: Stage, text: &str) -> Ways<'a> {
        for way in self.0.iter_mut().filter(|way| way.stop.is_none()) {
            way.say(stage, text.into());
        }
        self
    }
}
