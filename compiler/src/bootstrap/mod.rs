//! Bootstrapping, as functions of the ckks IR.
//!
//! Slots are real, so SlotsToCoeffs comes first, on the fewest limbs, and one EvalMod serves a ciphertext:
//!
//! 1. A whole number brings the slots to a common size. A second ciphertext may ride along as their imaginary part.
//! 2. SlotsToCoeffs makes each slot a coefficient, at most `1 / ratio` of the lowest modulus `q`.
//! 3. The modulus is raised under a sparse secret. Over `q`, a coefficient is now `x`: the message plus a whole number.
//! 4. Slots with a short period are summed over their copies, and CoeffsToSlots brings each `x` back to its slot.
//! 5. EvalMod takes `sin(2 pi x)`, which forgets the whole number, and gives the message its own size again.
//!
//! [`design`] sizes all that from an error budget, and `circuit` lists its parts. From that list [`costs`] prices it,
//! [`precision`] bounds what it does to a value, and [`expand`] writes it into the module. [`place`] says where it goes.

pub mod cheddar;
mod circuit;
pub mod costs;
pub mod design;
mod eval_mod;
pub mod expand;
pub mod layers;
pub mod place;
pub mod precision;
mod transform;
