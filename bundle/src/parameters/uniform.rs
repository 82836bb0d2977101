//! Uniform residues from a public seed, by rejection from a ChaCha12 stream.

use rand_chacha::ChaCha12Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};

/// Stands for the uniform half of a key or of a ciphertext.
pub type Seed = [u8; 32];

/// The words of one ChaCha block.
const BLOCK_WORDS: usize = 16;
/// The stream is read so many blocks at a time. Of each chunk, no more words are tried than the limb still lacks, and
/// the rest are skipped. Stored keys depend on that.
const CHUNK_BLOCKS: usize = 16;

/// One limb. Each digit and prime has a stream of its own, so each limb expands alone.
#[derive(Clone, Copy, Debug)]
pub struct Uniform {
    pub seed: Seed,
    pub digit: u32,
    pub q: u32,
}

/// What a limb takes from one block of its stream.
#[derive(Clone, Copy, Debug)]
pub struct Draw {
    pub block: usize,
    /// The words of the limb that earlier draws have filled.
    pub filled: usize,
    /// Of the block's words, from the first; at least one.
    pub tried: usize,
}

impl Uniform {
    pub fn stream(&self) -> u64 {
        u64::from(self.digit) << 32 | u64::from(self.q)
    }

    /// A word of the stream is kept if, under this mask, it is below `q`. More than half are.
    pub fn mask(&self) -> u32 {
        u32::MAX >> self.q.leading_zeros()
    }

    pub fn expand(&self, limb: &mut [u32]) {
        self.expand_with(limb, |_| {});
    }

    /// Also tells `note` of each draw, in order.
    pub fn expand_with(&self, limb: &mut [u32], mut note: impl FnMut(Draw)) {
        let mut stream = ChaCha12Rng::from_seed(self.seed);
        stream.set_stream(self.stream());
        let mask = self.mask();
        let mut bytes = [0; 4 * BLOCK_WORDS * CHUNK_BLOCKS];
        let mut filled = 0;
        let mut first_block = 0;
        while filled < limb.len() {
            stream.fill_bytes(&mut bytes);
            let words = bytes.as_chunks().0;
            let tried = &words[..words.len().min(limb.len() - filled)];
            for (block, words) in (first_block..).zip(tried.chunks(BLOCK_WORDS)) {
                note(Draw { block, filled, tried: words.len() });
                for &word in words {
                    limb[filled] = u32::from_le_bytes(word) & mask;
                    filled += usize::from(limb[filled] < self.q);
                }
            }
            first_block += CHUNK_BLOCKS;
        }
    }
}
