//! Cuts each diagonal's rotation into a baby step on the input, which all share one decomposition, and a giant step on a
//! partial sum. Costs are in key switches.

use super::layouts::{Cut, Ruler};
use super::map::Diagonal;
use super::table::Numbering;
use crate::cost::relative::{BABY_STEP, DECOMPOSITION, GIANT_STEP};

/// Steps are counted in this many blocks, which stand for the rest.
const COUNTED_BLOCKS: usize = 16;

/// `blocks` has the number of the input's and of the result's.
pub(super) fn cheapest_cut(diagonals: &[Diagonal], modulus: usize, blocks: [usize; 2]) -> (f64, Cut) {
    fn gcd(a: i64, b: i64) -> i64 {
        if b == 0 { a.abs() } else { gcd(b, a % b) }
    }
    // A baby step is shared by all that take its block, and a giant step by all that go to its block.
    let [from, to] = [|diagonal: &Diagonal| diagonal.from, |diagonal: &Diagonal| diagonal.to].map(|block| {
        let counted = diagonals.iter().filter(|diagonal| block(diagonal) < COUNTED_BLOCKS);
        let mut pairs: Vec<_> = counted.map(|diagonal| (block(diagonal), diagonal.steps)).collect();
        pairs.sort_unstable();
        pairs.dedup();
        pairs
    });
    let mut strides = vec![1];
    if let [first, second, ..] = diagonals {
        let gap = Ruler::new(modulus, 1).count(second.steps.wrapping_sub(first.steps) & (modulus - 1)).abs();
        strides.extend(gap.checked_shr(gap.trailing_zeros()).filter(|&odd| odd > 1));
    }
    let cuts = strides.into_iter().map(|stride| Ruler::new(modulus, stride)).flat_map(|ruler| {
        let gaps = diagonals.iter().map(|diagonal| ruler.count(diagonal.steps) - ruler.count(diagonals[0].steps));
        let unit = gaps.fold(0, gcd).max(1);
        let sizes = std::iter::successors(Some(1), |size| Some(2 * size))
            .take_while(move |size| size * unit <= 2 * ruler.modulus);
        sizes.flat_map(|size| [(size, 0), (size, size / 2)]).flat_map(move |(size, offset)| {
            [false, true].map(|swapped| Cut { ruler, divisor: size * unit, offset: offset * unit, swapped })
        })
    });
    // The rotations, and the blocks that have any.
    let count = |pairs: &[(usize, usize)], blocks: usize, step: &dyn Fn(usize) -> usize| {
        let mut marks = vec![usize::MAX; modulus];
        let mut rotations = 0.0;
        let mut rotated = Numbering::new();
        for (block, step) in pairs.iter().map(|&(block, steps)| (block, step(steps))).filter(|&(_, step)| step != 0) {
            rotations += f64::from(std::mem::replace(&mut marks[step], block) != block);
            rotated.number(block);
        }
        [rotations, rotated.keys.len() as f64].map(|count| count * (blocks as f64 / COUNTED_BLOCKS as f64).max(1.0))
    };
    let cost = |cut: Cut| {
        let [babies, decomposed] = count(&from, blocks[0], &|steps| cut.steps(steps).0);
        let [giants, _] = count(&to, blocks[1], &|steps| cut.steps(steps).1);
        (babies * BABY_STEP + decomposed * DECOMPOSITION + giants * GIANT_STEP, cut)
    };
    cuts.map(cost).min_by(|a, b| a.0.total_cmp(&b.0)).expect("there is a divisor")
}
