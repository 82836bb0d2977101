//! Packs records into bits, and prints the same records as SystemVerilog types.

/// Bits in the making, or being read. The first field takes the lowest.
pub(crate) struct Bits<'a> {
    pub words: &'a mut [u32],
    pub at: usize,
}

impl Bits<'_> {
    fn put(&mut self, value: u64, width: usize) {
        debug_assert!(width == 64 || value >> width == 0, "{value} does not fit {width} bits");
        let shifted = u128::from(value) << (self.at % 32);
        for (index, word) in self.words[self.at / 32..].iter_mut().take(3).enumerate() {
            *word |= (shifted >> (32 * index)) as u32;
        }
        self.at += width;
    }

    fn take(&mut self, width: usize) -> u64 {
        let words = self.words[self.at / 32..].iter().take(3);
        let window = words.rev().fold(0, |window, &word| window << 32 | u128::from(word));
        let value = (window >> (self.at % 32)) & ((1 << width) - 1);
        self.at += width;
        value as u64
    }
}

/// `width` is that of one element.
pub(crate) trait Field: Sized {
    const ELEMENTS: usize = 1;

    fn put(self, bits: &mut Bits, width: usize);

    /// `None` if the bits stand for nothing.
    fn take(bits: &mut Bits, width: usize) -> Option<Self>;
}

macro_rules! numbers {
    ($($number:ty),*) => {$(
        impl Field for $number {
            fn put(self, bits: &mut Bits, width: usize) {
                bits.put(self.into(), width);
            }

            fn take(bits: &mut Bits, width: usize) -> Option<Self> {
                bits.take(width).try_into().ok()
            }
        }
    )*};
}

numbers!(u8, u16, u32, u64);

impl Field for bool {
    fn put(self, bits: &mut Bits, width: usize) {
        bits.put(self.into(), width);
    }

    fn take(bits: &mut Bits, width: usize) -> Option<Self> {
        Some(bits.take(width) != 0)
    }
}

impl<T: Field + Copy + Default, const N: usize> Field for [T; N] {
    const ELEMENTS: usize = N;

    fn put(self, bits: &mut Bits, width: usize) {
        self.into_iter().for_each(|element| element.put(bits, width));
    }

    fn take(bits: &mut Bits, width: usize) -> Option<Self> {
        let mut elements = [T::default(); N];
        for element in &mut elements {
            *element = T::take(bits, width)?;
        }
        Some(elements)
    }
}

/// A struct whose fields each have so many bits.
macro_rules! record {
    ($(#[$about:meta])* $name:ident { $($(#[$doc:meta])* $field:ident: $type:ty = $width:expr,)* }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct $name {
            $($(#[$doc])* pub $field: $type,)*
        }

        impl $name {
            const BITS: usize = 0 $(+ $width * <$type>::ELEMENTS)*;

            fn typedef() -> String {
                let fields = [$(format!("    logic [{}:0] {};\n", $width * <$type>::ELEMENTS - 1, stringify!($field))),*];
                let fields: String = fields.into_iter().rev().collect();
                format!("  typedef struct packed {{\n{fields}  }} {}_t;\n", stringify!($name).to_lowercase())
            }
        }

        impl Field for $name {
            fn put(self, bits: &mut Bits, _: usize) {
                $(self.$field.put(bits, $width);)*
            }

            fn take(bits: &mut Bits, _: usize) -> Option<Self> {
                Some(Self { $($field: Field::take(bits, $width)?),* })
            }
        }
    };
}

/// An enum that is stored as the number of its variant. The first is the default.
macro_rules! choice {
    ($(#[$about:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $text:literal,)* }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name {
            $($(#[$doc])* $variant,)*
        }

        impl $name {
            pub const ALL: [Self; [$($text),*].len()] = [$(Self::$variant),*];
            pub const NAMES: [&str; Self::ALL.len()] = [$($text),*];

            pub fn name(self) -> &'static str {
                Self::NAMES[self as usize]
            }
        }

        impl Default for $name {
            fn default() -> Self {
                Self::ALL[0]
            }
        }

        impl Field for $name {
            fn put(self, bits: &mut Bits, width: usize) {
                (self as u8).put(bits, width);
            }

            fn take(bits: &mut Bits, width: usize) -> Option<Self> {
                Self::ALL.get(usize::from(u8::take(bits, width)?)).copied()
            }
        }
    };
}

pub(crate) use {choice, record};
