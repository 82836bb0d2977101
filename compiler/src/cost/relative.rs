//! Costs in key switches, for the choices that come before the levels and the primes.
//!
//! They are the same for every machine. So a program has the same layouts on all, and one client serves them all.

/// The ModUp of a ciphertext, which all its rotations share.
pub const DECOMPOSITION: f64 = 0.5;
/// The product of a decomposition with a key.
pub const BABY_STEP: f64 = 0.35;
/// A rotation with a decomposition of its own. A sum of them shares one ModDown.
pub const GIANT_STEP: f64 = DECOMPOSITION + BABY_STEP;
/// A product with a plaintext, or a sum.
pub const PLAINTEXT_PRODUCT: f64 = 0.04;
/// A term of an integer matrix product.
pub const WEIGHT_PRODUCT: f64 = 0.005;
pub const RESCALE: f64 = 0.3;
/// What a plaintext with no shorter period costs in memory and in loading.
pub const STORED_PLAINTEXT: f64 = 0.3;
/// A level's share of all the work before it, for each ciphertext.
pub const LEVEL: f64 = 4.0;
/// A level before a region is on the longest path of a deep program. That is also where a value is bootstrapped, at a
/// cost that grows with its period.
pub const LEVEL_BEFORE_REGION: f64 = 8.0 * LEVEL;
pub const LONGER_PERIOD_BEFORE_REGION: f64 = 4.0 * LEVEL;
/// Each doubling of a result's period may cost its user a fold, and each of its ciphertexts a product or more.
pub const LONGER_PERIOD: f64 = 0.5;
pub const CIPHERTEXT: f64 = 2.0;
/// The limbs that a ciphertext has besides one for each level.
pub const BASE_LIMBS: u32 = 3;
/// Placement counts an operation with the ModDowns and rescales that usually go with it. A lone rotation is then 1, a
/// hoisted one needs no ModDown of its own, and a product of ciphertexts is relinearised and rescaled.
pub const HOISTED_ROTATION: f64 = 0.25;
pub const CIPHERTEXT_PRODUCT: f64 = 1.2;
