//! The types of a tensor's elements.

use half::{bf16, f16};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    F16,
    Bf16,
    F32,
    F64,
    Bool,
    Int {
        bits: u32,
        signed: bool,
    },
    /// A string, as its [number](super::Store::word).
    Text,
}

impl Element {
    pub const I64: Self = Self::Int { bits: 64, signed: true };

    pub fn from_code(code: i64) -> Result<Self, String> {
        let int = |bits, signed| Self::Int { bits, signed };
        Ok(match code {
            1 => Self::F32,
            2 | 3 => int(8, code == 3),
            4 | 5 => int(16, code == 5),
            6 | 12 => int(32, code == 6),
            7 | 13 => int(64, code == 7),
            9 => Self::Bool,
            10 => Self::F16,
            11 => Self::F64,
            16 => Self::Bf16,
            8 => Self::Text,
            14 | 15 => return Err("complex numbers are not supported".into()),
            17..=28 => return Err("floats of under 16 bits and integers of under 8 are not supported".into()),
            _ => return Err(format!("there is no element type {code}")),
        })
    }

    pub fn is_float(self) -> bool {
        !matches!(self, Self::Bool | Self::Int { .. } | Self::Text)
    }

    /// Whether sums and products of ordinary size cannot wrap round in it.
    pub fn is_wide_integer(self) -> bool {
        matches!(self, Self::Int { bits: 32.., signed: true })
    }

    pub fn bytes(self) -> usize {
        match self {
            Self::Bool => 1,
            Self::F16 | Self::Bf16 => 2,
            Self::F32 => 4,
            Self::F64 | Self::Text => 8,
            Self::Int { bits, .. } => bits as usize / 8,
        }
    }

    /// The number in the low bits of a word.
    pub fn value(self, word: u64) -> f64 {
        match self {
            Self::F16 => f16::from_bits(word as u16).to_f64(),
            Self::Bf16 => bf16::from_bits(word as u16).to_f64(),
            Self::F32 => f32::from_bits(word as u32).into(),
            Self::F64 | Self::Text => f64::from_bits(word),
            Self::Bool => f64::from(word != 0),
            Self::Int { bits, signed: true } => ((word << (64 - bits)) as i64 >> (64 - bits)) as f64,
            Self::Int { bits, signed: false } => (word << (64 - bits) >> (64 - bits)) as f64,
        }
    }

    /// What a cast to this type makes of a number.
    pub fn round(self, x: f64) -> f64 {
        match self {
            Self::F16 => f16::from_f64(x).to_f64(),
            Self::Bf16 => bf16::from_f64(x).to_f64(),
            Self::F32 => (x as f32).into(),
            Self::F64 | Self::Text => x,
            Self::Bool => f64::from(x != 0.0),
            // The largest int64, which stands for "to the end", is 2^63 as a float and must not wrap.
            Self::Int { signed, .. } if signed || x < 0.0 => self.value(x as i64 as u64),
            Self::Int { .. } => self.value(x as u64),
        }
    }

    /// Whether a cast from `other` keeps every value, apart from a float's last digits.
    pub fn holds(self, other: Self) -> bool {
        match (self, other) {
            (Self::Int { bits, signed }, Self::Int { bits: from, signed: was }) if signed != was => {
                signed && bits > from
            }
            (Self::Int { bits, .. }, Self::Int { bits: from, .. }) => bits >= from,
            _ => self.is_float() || other == Self::Bool,
        }
    }
}
