//! The work of Cheddar's full-slot bootstrap (Choi, Kim and Ahn, arXiv 2407.13055), for the cost model to compare with.
//!
//! It has that library's limbs, digits, levels, diagonals and rotations, but not its values: it is costed, never run.

use cer_bundle::bootstrap::Sine;
use cer_bundle::plan::PlainRef;
use cer_bundle::{Level, Phases, Recipe};

use super::eval_mod::EvalMod;
use crate::ckks::chain::{Chain, Primes};
use crate::ckks::levels::{self, Ties};
use crate::ckks::{Function, Module, Op, Stage, Type, lazy_moddown};
use crate::graph::{Id, Site};

const LOG_N: u32 = 16;
const SPECIAL: usize = 12;
const SINE: Sine = Sine { degree: 30, doublings: 3, arcsine: false };
/// The level of the bootstrap's result, and those at which SlotsToCoeffs, EvalMod and CoeffsToSlots begin.
pub const LEVELS: [Level; 4] = [Level(13), Level(16), Level(24), Level(28)];

/// A matrix's number of diagonals, its baby steps, and the logarithm of the distance between two diagonals.
type Matrix = (usize, usize, u32);
const COEFFS_TO_SLOTS: [Matrix; 4] = [(16, 4, 11), (15, 4, 8), (31, 8, 4), (31, 8, 0)];
const SLOTS_TO_COEFFS: [Matrix; 3] = [(63, 8, 0), (63, 8, 5), (32, 8, 10)];
/// The modulus over the message. It sets only the values of EvalMod's constants, which are never used in a run.
const RATIO: f64 = 32.0;

/// A chain with as many limbs at each level as Cheddar's for a scale of 2^40 has: 47 at the top, in four digits.
pub fn chain() -> Chain {
    let steps = [&[40; 16][..], &[60; 10], &[50; 2]].concat();
    Primes::new(LOG_N).chain(&steps, 40, (0, 2), SPECIAL).expect("there are primes")
}

/// The bootstrap as a levelled module, from level 0 to the first of [`LEVELS`].
pub fn module() -> Module {
    let [last, top, middle, summit] = LEVELS;
    let site = Site::default();
    let mut module = Module::new(Function::new("main", 1), vec!["cheddar".into()]);
    let eval_mod = EvalMod::new(SINE, top, site);
    let scalars: Vec<_> =
        eval_mod.scalars(RATIO, 1.0).into_iter().map(|x| module.add_plaintext(Recipe::constant(x))).collect();
    let up = transform(&mut module, "coefficients_to_slots", &COEFFS_TO_SLOTS, middle);
    let down = transform(&mut module, "slots_to_coefficients", &SLOTS_TO_COEFFS, last);
    let i = module.add_phased(Recipe::constant(1.0), Some(Phases::Imaginary));

    let mut main = Function::new("main", 1);
    let call = |main: &mut Function, callee: usize, plaintexts: &[PlainRef], x: Id, level: Level| {
        let call = main.push(Op::Call(callee, plaintexts.into()), &[x], Type::default(), site);
        main.push(Op::Result(0), &[call], Type::at(level), site)
    };
    let input = main.push(Op::Parameter(0), &[], Type::default(), site);
    let raised = main.push(Op::Raise(0), &[input], Type { raised: true, sparse: true, ..Type::at(summit) }, site);
    let raised = main.push(Op::ModDown, &[raised], Type::at(summit), site);
    let slots = call(&mut main, 1, &[], raised, middle);
    let ty = Type::at(middle);
    let conjugate = main.push(Op::Conjugate, &[slots], Type { raised: true, ..ty }, site);
    let conjugate = main.push(Op::ModDown, &[conjugate], ty, site);
    let [real, imaginary] = [Op::Add, Op::Sub].map(|op| main.push(op, &[conjugate, slots], ty, site));
    let imaginary = main.push(Op::MulInteger(i), &[imaginary], ty, site);
    let [real, imaginary] = [real, imaginary].map(|x| call(&mut main, 0, &scalars, x, top));
    let imaginary = main.push(Op::MulInteger(i), &[imaginary], Type::at(top), site);
    let sum = main.push(Op::Add, &[real, imaginary], Type::at(top), site);
    main.results = vec![call(&mut main, 2, &[], sum, last)];
    Module { functions: vec![eval_mod.function, up, down, main], stage: Stage::Levelled, ..module }
}

/// Double hoisting, with a key for each giant step. One matrix's offset is folded into the next, so all its diagonals
/// lie on one side.
fn transform(module: &mut Module, name: &str, matrices: &[Matrix], last: Level) -> Function {
    let mut function = Function::new(name, 1);
    let mut push = |op, args: &[Id]| function.push(op, args, Type::default(), Site::default());
    let mut value = push(Op::Parameter(0), &[]);
    for &(diagonals, baby_steps, log_stride) in matrices {
        let mut babies = vec![value];
        babies.extend((1..baby_steps).map(|baby| push(Op::Rotate(baby << log_stride), &[value])));
        for giant in (0..diagonals).step_by(baby_steps) {
            let mut group = None;
            for &baby in babies.iter().take(diagonals - giant) {
                let diagonal = Recipe { period: 1 << (LOG_N - 1), ..Recipe::constant(1.0) };
                let term = push(Op::mul_plain(module.add_plaintext(diagonal)), &[baby]);
                group = Some(group.map_or(term, |sum| push(Op::Add, &[sum, term])));
            }
            let group = group.expect("a giant step has a diagonal");
            value = if giant == 0 {
                group
            } else {
                let rotated = push(Op::Rotate(giant << log_stride), &[group]);
                push(Op::Add, &[value, rotated])
            };
        }
    }
    function.results.push(value);
    let one = module.add_plaintext(Recipe::constant(1.0));
    let levelled = levels::apply(&function, &Ties { last, ..Ties::default() }, one).expect("nothing is fed back");
    lazy_moddown::apply(&levelled, true)
}
