//! The limit in one direction, and the token bucket that keeps it.

use cleat_cni::{Error, Result};
use cleat_net::rtnl::Bucket;

/// The bursts, in bits, that cri-dockerd, containerd and CRI-O send for a pod that has only a rate.
/// Taken at their word, they would let hundreds of megabytes pass unshaped.
const PLACEHOLDERS: [u64; 3] = [2_147_483_647, 4_294_967_295, 34_359_738_359];
/// This many bytes hold two of the largest packets that a sender hands to a link.
const ROOMY_BURST: u64 = 128 * 1024;
/// This many bytes hold a jumbo frame. A bucket drops a frame that is larger than its burst.
const LEAST_BURST: u32 = 16 * 1024;

const MICROSECONDS_PER_SECOND: u64 = 1_000_000;
/// The reference rounds a burst to a microsecond, which is under 16 ticks.
const ROUNDING_TICKS: u32 = 16;

#[derive(Clone, Copy)]
pub struct Limit {
    /// In bytes a second.
    pub rate: u64,
    /// In bytes.
    given_burst: u32,
    is_placeholder: bool,
}

impl Limit {
    /// `direction` is how the names of the two keys begin.
    pub fn new(direction: &str, rate: Option<u64>, burst: Option<u64>) -> Result<Option<Limit>> {
        let rate = rate.unwrap_or(0);
        let burst = burst.unwrap_or(0);
        if rate == 0 && burst == 0 {
            return Ok(None);
        }
        if rate < 8 {
            let problem =
                "must be at least 8 bits a second when a burst is set; set it, or remove both";
            return Err(Error::config(&format!("{direction}Rate"), problem));
        }
        let burst_key = format!("{direction}Burst");
        if burst < 8 {
            let problem = "must be at least 8 bits when a rate is set; set it, or remove both";
            return Err(Error::config(&burst_key, problem));
        }
        match u32::try_from(burst / 8) {
            Ok(given_burst) if given_burst < u32::MAX => Ok(Some(Limit {
                rate: rate / 8,
                given_burst,
                is_placeholder: PLACEHOLDERS.contains(&burst),
            })),
            _ => Err(Error::config(
                &burst_key,
                "cannot be more than 4 GB; lower it",
            )),
        }
    }

    /// The burst to set, in bytes. A placeholder becomes a second's traffic, or what the reference
    /// makes of it if that is less.
    pub fn burst(self) -> u32 {
        if !self.is_placeholder {
            return self.given_burst;
        }
        let one_second = self.rate.max(ROOMY_BURST);
        let ticks = u64::from(self.ticks_of_reference());
        let of_reference = self.rate.saturating_mul(ticks) / Bucket::TICKS_PER_SECOND;
        let burst = u32::try_from(one_second.min(of_reference)).unwrap_or(self.given_burst);
        burst.max(LEAST_BURST)
    }

    /// The burst's time as the reference computes it on amd64. Both of its steps wrap at 32 bits.
    fn ticks_of_reference(self) -> u32 {
        let bytes = u64::from(self.given_burst);
        let microseconds = (bytes * MICROSECONDS_PER_SECOND / self.rate) as u32;
        let ticks = u64::from(microseconds) * Bucket::TICKS_PER_SECOND / MICROSECONDS_PER_SECOND;
        ticks as u32
    }

    /// Whether the bucket is one that this limit gives. The reference or an earlier release may
    /// have made it, and they take a placeholder at its word.
    pub fn is_kept_by(self, bucket: Option<Bucket>) -> bool {
        let Some(bucket) = bucket else {
            return false;
        };
        let bursts = [
            Bucket::new(self.rate, self.burst()).burst_ticks,
            Bucket::new(self.rate, self.given_burst).burst_ticks,
            self.ticks_of_reference(),
        ];
        let is_close = |ticks: &u32| ticks.abs_diff(bucket.burst_ticks) <= ROUNDING_TICKS;
        bucket.rate == self.rate && bursts.iter().any(is_close)
    }
}
