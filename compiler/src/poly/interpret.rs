//! Runs the poly IR on plain residues, knowing nothing of Montgomery form but at its edges.

use cer_bundle::Basis;
use cer_bundle::plan::Matrix;
use cer_kernels::{Conversion, Modulus, reference};

use super::{Function, Module, Node, Op};
use crate::ckks::resolve;

/// The words that a program runs on, as the kernels read them, and with every plaintext limb at full length.
#[derive(Clone, Debug, Default)]
pub struct Memory {
    pub arguments: Vec<Vec<u32>>,
    pub keys: Vec<Vec<u32>>,
    pub plaintexts: Vec<Vec<u32>>,
}

type Limbs = Vec<Vec<u32>>;

/// The words of each result.
pub fn interpret(module: &Module, memory: &Memory) -> Vec<Vec<u32>> {
    let machine = Machine { module, memory };
    let main = &module.functions[module.functions.len() - 1];
    let arguments = memory.arguments.iter().zip(&main.nodes).map(|(words, node)| machine.load(words, node.ty.basis));
    let store = |(limbs, &result): (Limbs, _)| {
        let limbs = machine.moduli(main[result].ty.basis).into_iter().zip(limbs);
        limbs.flat_map(|(q, limb)| limb.into_iter().map(move |word| q.to_montgomery(word))).collect()
    };
    machine.call(main, arguments.collect(), &[]).into_iter().zip(&main.results).map(store).collect()
}

struct Machine<'a> {
    module: &'a Module,
    memory: &'a Memory,
}

impl Machine<'_> {
    fn moduli(&self, basis: Basis) -> Vec<Modulus> {
        basis.iter().map(|prime| self.module.parameters.modulus(prime)).collect()
    }

    fn load(&self, words: &[u32], basis: Basis) -> Limbs {
        let limbs = self.moduli(basis).into_iter().zip(words.chunks(self.module.parameters.n()));
        limbs.map(|(q, limb)| limb.iter().map(|&word| q.to_plain(word)).collect()).collect()
    }

    fn call(&self, function: &Function, arguments: Vec<Limbs>, passed: &[usize]) -> Vec<Limbs> {
        let values = function.evaluate(|node, args: &[&Vec<Limbs>]| match node.op {
            Op::Parameter(index) => vec![arguments[index].clone()],
            Op::Plain(plain) => vec![self.load(&self.memory.plaintexts[resolve(plain, passed)], node.ty.basis)],
            Op::Weighted(weights) => {
                let weights = self.load(&self.memory.plaintexts[resolve(weights, passed)], node.ty.basis);
                let n = self.module.parameters.n();
                let limb = |(at, q): (usize, Modulus)| {
                    let terms = || args.iter().zip(weights[at].iter().step_by(Matrix::stride(args.len(), n)));
                    (0..n)
                        .map(|i| terms().fold(0, |sum, (x, &weight)| q.add(sum, q.mul(x[0][at][i], weight))))
                        .collect()
                };
                vec![self.moduli(node.ty.basis).into_iter().enumerate().map(limb).collect()]
            }
            Op::Call(callee, ref plaintexts) => {
                let plaintexts: Vec<_> = plaintexts.iter().map(|&plain| resolve(plain, passed)).collect();
                self.call(&self.module.functions[callee], args.iter().map(|arg| arg[0].clone()).collect(), &plaintexts)
            }
            Op::Result(index) => vec![args[0][index].clone()],
            _ => {
                let args = node.args.iter().zip(args).map(|(&arg, value)| (function[arg].ty.basis, &value[0]));
                vec![self.operation(node, &args.collect::<Vec<_>>())]
            }
        });
        values.into_iter().flatten().collect()
    }

    fn operation(&self, node: &Node, args: &[(Basis, &Limbs)]) -> Limbs {
        let parameters = &self.module.parameters;
        let basis = node.ty.basis;
        let n = parameters.n();
        let times = |q: Modulus, limb: &[u32], factor| limb.iter().map(|&word| q.mul(word, factor)).collect::<Vec<_>>();
        match node.op {
            Op::Key { key, row } => return self.load(&self.memory.keys[key][row * basis.len() * n..], basis),
            Op::KlssKey { key, row } => {
                return self.load(&self.memory.keys[self.module.keys.len() + key][row * basis.len() * n..], basis);
            }
            Op::Convert { exact } => {
                let (from, limbs) = args[0];
                let scale = |(prime, limb): (usize, &Vec<u32>)| {
                    let q = parameters.modulus(prime);
                    times(q, limb, q.invert(parameters.cofactor(from, prime)))
                };
                let scaled: Limbs = from.iter().zip(limbs).map(scale).collect();
                let conversion = Conversion::new(self.moduli(from), self.moduli(basis), exact);
                let lifted = reference::convert(&conversion, &scaled.iter().map(Vec::as_slice).collect::<Vec<_>>());
                return self.load(&lifted.concat(), basis);
            }
            _ => {}
        }
        let limb = |prime: usize| {
            let q = parameters.modulus(prime);
            let held = args.iter().filter(|(basis, _)| basis.contains(prime));
            let args: Vec<_> = held.map(|(basis, limbs)| &limbs[basis.position(prime)]).collect();
            let both =
                |op: fn(Modulus, u32, u32) -> u32| args[0].iter().zip(args[1]).map(|(&a, &b)| op(q, a, b)).collect();
            let transformed = |transform: fn(Modulus, &mut [u32])| {
                let mut words = args[0].clone();
                transform(q, &mut words);
                words
            };
            match node.op {
                Op::Constant(constant) => vec![constant.residue(parameters, prime); n],
                Op::Add => both(Modulus::add),
                Op::Sub => both(Modulus::sub),
                Op::Mul => {
                    let word = |i: usize| args.chunks(2).fold(0, |sum, pair| q.add(sum, q.mul(pair[0][i], pair[1][i])));
                    (0..n).map(word).collect()
                }
                Op::Neg => args[0].iter().map(|&word| q.neg(word)).collect(),
                Op::Automorphism(element) => reference::automorphism(args[0], element),
                Op::Ntt => transformed(reference::ntt),
                Op::InverseNtt => times(q, &transformed(reference::inverse_ntt), q.invert(n as u32)),
                Op::Sum => (0..n).map(|i| args.iter().fold(0, |sum, term| q.add(sum, term[i]))).collect(),
                _ => args[0].clone(),
            }
        };
        basis.iter().map(limb).collect()
    }
}
