//! Cuts each diagonal's rotation into a baby step on the input, which all share one decomposition, and a giant step on a
//! partial sum. Costs are in key switches.

use super::layouts::{Cut, Ruler};
use super::map::Diagonal;
use crate::cost::relative::{BABY_STEP, DECOMPOSITION, GIANT_STEP};

/// Steps are counted in this many blocks, which stand for the rest.
const COUNTED_BLOCKS: usize = Blocks::BITS as usize;
/// A bit for each of those.
type Blocks = u16;

/// `blocks` has the number of the input's and of the result's.
pub(super) fn cheapest_cut(diagonals: &[Diagonal], modulus: usize, blocks: [usize; 2]) -> (f64, Cut) {
    fn gcd(a: i64, b: i64) -> i64 {
        if b == 0 { a.abs() } else { gcd(b, a % b) }
    }
    // For each rotation, the blocks that it takes and those that it goes to. They share its baby and its giant step.
    let mut ends = vec![[0; 2]; modulus];
    for &Diagonal { from, to, steps } in diagonals {
        for (mask, block) in ends[steps].iter_mut().zip([from, to]).filter(|(_, block)| *block < COUNTED_BLOCKS) {
            *mask |= 1 << block;
        }
    }
    let ends: Vec<(usize, [Blocks; 2])> = ends.into_iter().enumerate().filter(|(_, ends)| *ends != [0; 2]).collect();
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
    // For each baby step and each giant step, the blocks that have it.
    let mut owners = vec![[0 as Blocks; 2]; modulus];
    let mut taken = Vec::new();
    let cost = |cut: Cut| {
        taken.clear();
        taken.extend(ends.iter().map(|&(steps, _)| <[usize; 2]>::from(cut.steps(steps))));
        let mut rotations = [0; 2];
        let mut decomposed: Blocks = 0;
        for (&[baby, giant], &(_, [from, to])) in taken.iter().zip(&ends) {
            let from = if baby == 0 { 0 } else { from & !owners[baby][0] };
            let to = if giant == 0 { 0 } else { to & !owners[giant][1] };
            owners[baby][0] |= from;
            owners[giant][1] |= to;
            decomposed |= from;
            rotations = [rotations[0] + from.count_ones(), rotations[1] + to.count_ones()];
        }
        taken.iter().flatten().for_each(|&step| owners[step] = [0; 2]);
        let scaled = |count: u32, blocks: usize| f64::from(count) * (blocks as f64 / COUNTED_BLOCKS as f64).max(1.0);
        let babies = scaled(rotations[0], blocks[0]);
        let decomposed = scaled(decomposed.count_ones(), blocks[0]);
        let giants = scaled(rotations[1], blocks[1]);
        (babies * BABY_STEP + decomposed * DECOMPOSITION + giants * GIANT_STEP, cut)
    };
    cuts.map(cost).min_by(|a, b| a.0.total_cmp(&b.0)).expect("there is a divisor")
}
