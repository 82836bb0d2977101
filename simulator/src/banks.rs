//! Assigns banks, so that no two streams ever want one half bank in one cycle.
//!
//! Row `r` of a limb lies `r` half banks after its first, and a pass takes a row in each cycle. So a stream keeps to one
//! *track*: its half bank less the cycle. Two streams conflict only if they share a track.

use cer_hardware::isa::{HALF_BANKS, Opcode};

const TRACKS: u64 = HALF_BANKS as u64;
/// The track of each half of a result. A butterfly's second result takes the one below its first. The halves lie well
/// apart, so that they can be read together with no lag.
const COMPUTE_TRACKS: [u64; 2] = [1, 5];
const NETWORK_TRACKS: [u64; 2] = [9, 13];

/// The first bank of a result that is written from cycle `start` on. Each port that writes has its own track.
pub(super) fn of_result(opcode: Opcode, half: usize, start: u64) -> u8 {
    let tracks = if opcode == Opcode::Permute { NETWORK_TRACKS } else { COMPUTE_TRACKS };
    ((tracks[half] + start) % TRACKS) as u8
}

/// The gather-scatter unit finds a free track by itself, so any bank would do.
pub(super) fn of_load(slot: usize) -> u8 {
    (3 * slot as u64 % TRACKS) as u8
}

/// For each track, the cycle from which no stream reads on it.
#[derive(Default)]
pub(super) struct Readers([u64; HALF_BANKS as usize]);

impl Readers {
    /// Books the first free track for a stream from `row` of a limb, and gives the cycles by which it starts after `start`.
    pub fn lag(&mut self, bank: u8, row: u64, start: u64, length: u64) -> u8 {
        let track = |lag: u64| ((u64::from(bank) + row).wrapping_sub(start + lag) % TRACKS) as usize;
        let lag = (0..TRACKS).find(|&lag| self.0[track(lag)] <= start + lag).expect("there are more tracks than ports");
        self.0[track(lag)] = start + lag + length;
        lag as u8
    }
}
