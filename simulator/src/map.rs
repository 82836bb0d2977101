//! Lays out HBM in rows: the tables first, then the limbs that the host writes and reads, and then room for spills.

use std::collections::BTreeMap;

use cer_bundle::plan::{Place, Region};
use cer_hardware::isa::BURST_ROWS;
use cer_runtime::DeviceError;
use serde::{Deserialize, Serialize};

use super::program::Home;

/// What a transfer says of its home. `account` is an index into [`crate::Timing::TRAFFIC`].
#[derive(Clone, Copy, Default)]
pub(super) struct Address {
    pub row: u32,
    pub word: u16,
    pub shift: u8,
    pub account: u8,
}

/// Half a word of a limb of the plan: its region's number, its offset there, and the half.
pub(super) type Name = (u8, usize, u8);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Map {
    /// The first row of each limb that the binary uses, and its words.
    pub limbs: BTreeMap<Name, (u32, usize)>,
    pub rows: u32,
}

pub(super) fn is_table(home: &Home) -> bool {
    matches!(home, Home::Twiddles { .. } | Home::Routes(_))
}

/// With the address of each home.
pub(super) fn lay_out(homes: &[Home], log_n: u32, lanes: usize) -> Result<(Map, Vec<Address>), DeviceError> {
    let n = 1usize << log_n;
    let name = |place: Place, half: u8| (place.region as u8, place.offset, half);
    let mut limbs = BTreeMap::new();
    for home in homes {
        let (place, half, least) = match *home {
            Home::Limb { place, half } => (place, half, 1),
            Home::Weight { place, word } => (place, 0, (word >> place.shift) + 1),
            _ => continue,
        };
        let (_, words) = limbs.entry(name(place, half)).or_insert((0, 0));
        *words = (n >> place.shift).max(least).max(*words);
    }

    let mut rows = 0u64;
    let mut take = |words: usize| {
        let count = words.div_ceil(lanes) as u64;
        let first = rows.next_multiple_of(count.next_power_of_two().min(BURST_ROWS));
        rows = first + count;
        first as u32
    };
    let tables = Region::ALL.len() as u8;
    let mut addresses = vec![Address::default(); homes.len()];
    for (address, _) in addresses.iter_mut().zip(homes).filter(|(_, home)| is_table(home)) {
        *address = Address { row: take(n), account: tables, ..Address::default() };
    }
    limbs.values_mut().for_each(|(row, words)| *row = take(*words));
    for (address, home) in addresses.iter_mut().zip(homes) {
        *address = match *home {
            Home::Limb { place, half } => Address {
                row: limbs[&name(place, half)].0,
                word: 0,
                shift: place.shift as u8,
                account: place.region as u8,
            },
            Home::Weight { place, word } => {
                let at = word >> place.shift;
                let row = limbs[&name(place, 0)].0.wrapping_add((at / lanes) as u32);
                Address { row, word: (at % lanes) as u16, shift: log_n as u8, account: place.region as u8 }
            }
            Home::Spill => Address { row: take(n), account: tables + 1, ..Address::default() },
            Home::Twiddles { .. } | Home::Routes(_) => *address,
        };
    }
    let too_large = |_| DeviceError(format!("the plan needs {rows} rows of HBM, and an instruction can name 2^32"));
    Ok((Map { limbs, rows: rows.try_into().map_err(too_large)? }, addresses))
}
