//! The streaming permutation network: a butterfly network, a reorder buffer across cycles, and a second butterfly network.
//!
//! Word `i` of a limb enters in cycle `i / lanes`, on lane `i % lanes`. The three parts form a Benes network whose middle
//! works in time, so the looping algorithm routes any permutation.

use cer_kernels::reference::automorphism_source;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Permutation {
    /// Rotates the bits of each index to the left, which brings a transform's next pairs into one lane.
    Rotate(u32),
    Automorphism(u32),
}

impl Permutation {
    /// The index of the word that goes to `index`.
    fn source(self, index: usize, log_n: u32) -> usize {
        match self {
            Self::Rotate(bits) => (index >> bits | index << (log_n - bits)) & ((1 << log_n) - 1),
            Self::Automorphism(element) => automorphism_source(index, element, log_n),
        }
    }
}

/// For each word as it enters, the index that it goes to, and above that the lane in which it waits in the buffer.
pub(super) fn routes(permutation: Permutation, log_n: u32, lanes: usize) -> Vec<u32> {
    let n = 1 << log_n;
    // The words are named by where they go. Each has a place on both sides, which move towards the middle.
    let sources: Vec<_> = (0..n).map(|word| permutation.source(word, log_n)).collect();
    let mut places = [sources.clone(), (0..n).collect()];
    for level in 0..lanes.ilog2() {
        let bit = 1 << level;
        let holders = places.each_ref().map(|places| inverse(places));
        let partner = |side: usize, word: usize| holders[side][places[side][word] ^ bit];
        let mut outlets = vec![None; n];
        for mut word in 0..n {
            while outlets[word].is_none() {
                (outlets[word], outlets[partner(0, word)]) = (Some(0), Some(bit));
                word = partner(1, partner(0, word));
            }
        }
        for places in &mut places {
            places.iter_mut().zip(outlets.iter().flatten()).for_each(|(place, outlet)| *place = *place & !bit | outlet);
        }
    }
    inverse(&sources).into_iter().map(|word| (word | (places[0][word] % lanes) << log_n) as u32).collect()
}

/// Streams the indices of a limb through the hardware, and gives each in the place where it comes out. `None` is a
/// conflict: a switch whose words want one outlet, or a word of the buffer that is written twice.
pub(super) fn realised(routes: &[u32], lanes: usize) -> Option<Vec<u32>> {
    let log_n = routes.len().ilog2();
    // Level `l` joins the lanes that differ in bit `l`.
    let switch = |words: &mut [u32], level: u32, steer: u32| {
        (0..words.len()).filter(|at| at >> level & 1 == 0).try_for_each(|at| {
            let other = at | 1 << level;
            let outlets = [at, other].map(|at| routes[words[at] as usize] >> (steer + level) & 1);
            (outlets[0] != outlets[1]).then(|| words.swap(at, if outlets[0] == 1 { other } else { at }))
        })
    };
    let mut words: Vec<_> = (0..routes.len() as u32).collect();
    (0..lanes.ilog2()).try_for_each(|level| switch(&mut words, level, log_n))?;
    let mut buffer = vec![None; words.len()];
    for (at, word) in words.into_iter().enumerate() {
        let row = routes[word as usize] as usize % routes.len() / lanes;
        buffer[row * lanes + at % lanes] = Some(word);
    }
    let mut words = buffer.into_iter().collect::<Option<Vec<_>>>()?;
    (0..lanes.ilog2()).rev().try_for_each(|level| switch(&mut words, level, 0))?;
    Some(words)
}

fn inverse(places: &[usize]) -> Vec<usize> {
    let mut holders = vec![0; places.len()];
    places.iter().enumerate().for_each(|(word, &place)| holders[place] = word);
    holders
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_realised(permutation: Permutation, log_n: u32, lanes: usize) {
        let wanted = (0..1 << log_n).map(|index| permutation.source(index, log_n) as u32).collect();
        assert!(realised(&routes(permutation, log_n, lanes), lanes) == Some(wanted), "{permutation:?} {log_n} {lanes}");
    }

    #[test]
    fn the_tables_realise_each_permutation_without_conflict() {
        (1..2048).step_by(2).for_each(|element| assert_realised(Permutation::Automorphism(element), 10, 256));
        for (log_n, lanes) in [(10, 1), (10, 2), (10, 512), (13, 64), (14, 256), (16, 256)] {
            let elements = [5, 25, 1021, (2 << log_n) - 1].map(Permutation::Automorphism);
            (1..log_n).map(Permutation::Rotate).chain(elements).for_each(|each| assert_realised(each, log_n, lanes));
        }
    }

    #[test]
    fn a_conflict_is_noticed() {
        // A bit of the lane that a word goes to, of its row, and of the lane that it waits in.
        for bit in [3, 9, 12] {
            let mut routes = routes(Permutation::Rotate(1), 10, 256);
            routes[7] ^= 1 << bit;
            assert!(realised(&routes, 256).is_none(), "{bit}");
        }
    }
}
