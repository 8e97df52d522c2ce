//! The times of a lease.

use std::time::Duration;

use cleat_net::rtnl::Lifetime;
use nix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

/// Milliseconds since the boot. This clock cannot be set, and goes on while the machine sleeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Moment(pub u64);

impl Moment {
    pub const NEVER: Moment = Moment(u64::MAX);

    pub fn now() -> Moment {
        // Every kernel that Cleat runs on has this clock.
        let since_boot = clock_gettime(ClockId::CLOCK_BOOTTIME).map(Duration::from);
        Moment(0).plus(since_boot.unwrap_or_default())
    }

    #[must_use]
    pub fn plus(self, time: Duration) -> Moment {
        let milliseconds = u64::try_from(time.as_millis()).unwrap_or(u64::MAX);
        Moment(self.0.saturating_add(milliseconds))
    }

    /// Zero once the moment has come.
    pub fn time_left(self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(Moment::now().0))
    }

    pub fn has_come(self) -> bool {
        self.time_left().is_zero()
    }
}

/// The states of RFC 2131.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    Bound,
    /// The server that gave the lease is asked to extend it.
    Renewing,
    /// Any server is.
    Rebinding,
    /// The lease has expired, or a server has withdrawn it.
    Ended,
}

/// When a lease enters each phase.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Term {
    pub renew: Moment,
    pub rebind: Moment,
    pub end: Moment,
}

/// What a server says of a lease's times, in seconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Seconds {
    pub lease: u32,
    pub renew: Option<u32>,
    pub rebind: Option<u32>,
}

impl Term {
    /// `asked` is when the request was first sent, so the term ends no later than the server's.
    /// Times that are missing or out of order get the defaults of RFC 2131.
    pub fn granted(asked: Moment, seconds: Seconds) -> Term {
        if seconds.lease == Lifetime::FOREVER.0 {
            return Term::ending_at(Moment::NEVER);
        }
        let given = |time: Option<u32>, limit: Duration| {
            let time = Duration::from_secs(time?.into());
            (!time.is_zero() && time < limit).then_some(time)
        };
        let lease = Duration::from_secs(seconds.lease.into());
        let rebind = given(seconds.rebind, lease).unwrap_or(lease * 7 / 8);
        let renew = given(seconds.renew, lease).unwrap_or(lease / 2);
        Term {
            renew: asked.plus(renew.min(rebind)),
            rebind: asked.plus(rebind),
            end: asked.plus(lease),
        }
    }

    pub fn ending_at(end: Moment) -> Term {
        Term {
            renew: end,
            rebind: end,
            end,
        }
    }

    pub fn phase(self) -> Phase {
        if self.end.has_come() {
            Phase::Ended
        } else if self.rebind.has_come() {
            Phase::Rebinding
        } else if self.renew.has_come() {
            Phase::Renewing
        } else {
            Phase::Bound
        }
    }

    /// When the next phase begins.
    pub fn next_change(self) -> Moment {
        let mut moments = [self.renew, self.rebind, self.end].into_iter();
        let next = moments.find(|moment| !moment.has_come());
        next.unwrap_or(Moment::NEVER)
    }

    /// What is left of it, rounded down.
    pub fn lifetime(self) -> Lifetime {
        u32::try_from(self.end.time_left().as_secs()).map_or(Lifetime::FOREVER, Lifetime)
    }
}

/// Pauses that double, up to a limit.
pub struct Backoff {
    next: Duration,
    longest: Duration,
}

impl Backoff {
    pub fn new(first: Duration, longest: Duration) -> Backoff {
        Backoff {
            next: first,
            longest: longest.max(first),
        }
    }

    pub fn next_pause(&mut self) -> Duration {
        let pause = self.next;
        self.next = pause.saturating_mul(2).min(self.longest);
        pause
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn missing_times_are_a_half_and_seven_eighths() {
        let seconds = Seconds {
            lease: 80,
            renew: None,
            rebind: None,
        };
        let term = Term::granted(Moment(1), seconds);
        assert_eq!(
            [term.renew.0, term.rebind.0, term.end.0],
            [40_001, 70_001, 80_001]
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn renewal_comes_after_the_grant_and_before_the_end(
            lease in 1..20u32,
            renew in proptest::option::of(0..25u32),
            rebind in proptest::option::of(0..25u32),
        ) {
            let term = Term::granted(Moment(0), Seconds { lease, renew, rebind });
            prop_assert!(Moment(0) < term.renew && term.renew <= term.rebind && term.rebind < term.end);
            prop_assert_eq!(term.end, Moment(u64::from(lease) * 1000));
        }
    }
}
