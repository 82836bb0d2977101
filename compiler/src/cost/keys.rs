//! What keys count as. They take no time in a run, but they must be made, sent, stored and loaded.

use super::Machine;

/// So many bytes of keys trouble nobody.
const FREE_BYTES: f64 = 4e8;
/// A job pays for each further byte as for reading it so many times.
const READINGS: f64 = 20.0;

/// But a short run is not made several times as long for that: the readings count as at most so many times its own share.
const MOST_SHARES: f64 = 6.0;

/// How much dearer keys are than usual. It is above 1 only to meet a user's budget, and then none are free.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Thrift(pub f64);

impl Thrift {
    pub const USUAL: Self = Self(1.0);
    /// Rising. At the last, time hardly counts.
    pub const DEARER: [f64; 10] = [1.5, 3.0, 6.0, 12.0, 24.0, 48.0, 200.0, 500.0, 2e3, 1e4];
}

/// The default is that keys cost nothing.
#[derive(Clone, Copy, Debug, Default)]
pub struct KeyPrice {
    pub free_bytes: f64,
    /// Each further byte adds these seconds to a run, and this share of the run's own.
    seconds: f64,
    share: f64,
    /// The most that those seconds may be, as a share of the run's own.
    most_share: f64,
}

impl KeyPrice {
    /// For a job of so many runs. Keys that fill the machine's memory count as doubling their time. A machine that limits
    /// its digits has asked for large keys.
    pub fn new(machine: &Machine, Thrift(thrift): Thrift, runs: f64) -> Self {
        if thrift == 1.0 && machine.most_special_primes.is_some() {
            return Self::default();
        }
        let share = 1.0 / machine.memory() as f64;
        let seconds = thrift * READINGS / machine.bytes_per_second;
        match thrift > 1.0 {
            true => Self { free_bytes: 0.0, seconds, share, most_share: f64::MAX },
            false => Self { free_bytes: FREE_BYTES, seconds: seconds / runs, share, most_share: MOST_SHARES * share },
        }
    }

    /// The seconds that one more byte counts as, in a run of this length.
    pub fn of_a_byte(self, seconds: f64) -> f64 {
        self.share * seconds + self.seconds.min(self.most_share * seconds)
    }

    /// What a run of this length counts as, with so many bytes of keys.
    pub fn added_to(self, seconds: f64, bytes: f64) -> f64 {
        seconds + self.of_a_byte(seconds) * (bytes - self.free_bytes).max(0.0)
    }
}
