//! A float32 as three digits, whose order is that of the numbers. Comparing those is exact, and far shallower than
//! comparing the numbers to their last bit.

use super::Domain;
use crate::clear::Tensor;

pub const DIGITS: usize = 3;
/// Of each digit but the first, which has the other 12.
const DIGIT_BITS: u32 = 10;

/// The most significant first.
pub fn digits(x: f32) -> [f64; DIGITS] {
    let key = if x < 0.0 { !x.to_bits() } else { x.to_bits() | 1 << 31 };
    let mask = (1 << DIGIT_BITS) - 1;
    [key >> (2 * DIGIT_BITS), key >> DIGIT_BITS & mask, key & mask].map(f64::from)
}

impl Domain {
    /// That of the digits of these numbers, along a new first axis.
    pub fn in_digits(self, shape: &[usize]) -> Self {
        let end = |numbers: &Tensor, slack: f64, others: f64| {
            let first = numbers.stretched(shape).map(|x| digits((x + slack * x.abs()) as f32)[0]);
            let rest = std::iter::repeat_n(others, (DIGITS - 1) * shape.iter().product::<usize>());
            Tensor::new([&[DIGITS], shape].concat(), first.chain(rest).collect())
        };
        let lo = end(&self.lo, -Self::SLACK, 0.0);
        let hi = end(&self.hi, Self::SLACK, f64::from((1 << DIGIT_BITS) - 1));
        Self { lo, hi, step: Some(Tensor::scalar(1.0)), cells: Vec::new(), float32: Some(self.into()) }
    }

    /// The domain and the shape of the data that a user gives for a tensor of this one.
    pub fn of_data<'a>(&'a self, shape: &'a [usize]) -> (&'a Self, &'a [usize]) {
        self.float32.as_ref().map_or((self, shape), |numbers| (numbers, &shape[1..]))
    }

    /// The tensor that such data stands for.
    pub fn from_data(&self, data: Tensor) -> Tensor {
        if self.float32.is_none() {
            return data;
        }
        let all = (0..DIGITS).flat_map(|place| data.data().iter().map(move |&x| digits(x as f32)[place]));
        Tensor::new([&[DIGITS], data.shape()].concat(), all.collect())
    }
}

#[test]
fn digits_are_in_the_order_of_their_numbers() {
    let rising = [f32::MIN, -1.5, -1e-45, 0.0, 1e-45, 0.1, 0.1f32.next_up(), 1.0, 4096.5, f32::MAX];
    assert!(rising.map(digits).is_sorted_by(|a, b| a < b));
    assert_eq!(digits(-0.0), digits(0.0));
}
