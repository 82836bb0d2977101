//! The `portable` level: Cranelift compiles each fused stage to one loop over 128-bit vectors.
//!
//! It shares no arithmetic with the SIMD tiles, so the two check each other.

use std::collections::BTreeMap;
use std::sync::Mutex;

use cer_bundle::plan::{MAX_OPERANDS, Op};
use cer_kernels::simd::tile::TILE;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8X16, I32, I32X4, I64};
use cranelift_codegen::ir::{AbiParam, ConstantData, Endianness, InstBuilder, MemFlagsData, Type, Value};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::Module as _;

use super::frame::Frame;
use super::phases::Stage;
use crate::DeviceError;

/// Takes the limbs, a detail of each (a gather's table, a plaintext's shift), the scalars, `q`, `q^-1` and the byte
/// at which the tile starts.
type Entry = unsafe extern "C" fn(*const *mut u32, *const usize, *const u32, u32, u32, usize);

pub(super) struct Module {
    entries: Vec<(Entry, Vec<Op>)>,
    /// Owns the code. The lock only makes it shareable.
    code: Mutex<Option<JITModule>>,
}

fn failed(error: impl std::fmt::Display) -> DeviceError {
    DeviceError(format!("Cranelift cannot compile the portable kernels: {error}"))
}

impl Module {
    pub(super) fn compile(stages: &[Stage]) -> Result<Self, DeviceError> {
        cranelift_native::builder().map_err(failed)?;
        let builder = JITBuilder::with_flags(&[("opt_level", "speed")], cranelift_module::default_libcall_names());
        let mut module = JITModule::new(builder.map_err(failed)?);
        let mut context = module.make_context();
        let mut variables = FunctionBuilderContext::new();
        let mut ids = Vec::new();
        for stage in stages {
            context.func.signature.params = [I64, I64, I64, I32, I32, I64].map(AbiParam::new).into();
            let mut builder = FunctionBuilder::new(&mut context.func, &mut variables);
            emit(&mut builder, stage);
            builder.finalize(module.target_config());
            let id = module.declare_anonymous_function(&context.func.signature).map_err(failed)?;
            module.define_function(id, &mut context).map_err(failed)?;
            module.clear_context(&mut context);
            ids.push(id);
        }
        module.finalize_definitions().map_err(failed)?;
        let entries = ids.iter().zip(stages).map(|(&id, stage)| {
            // SAFETY: the function was built with this signature and the platform's calling convention.
            let entry = unsafe { std::mem::transmute::<*const u8, Entry>(module.get_finalized_function(id)) };
            (entry, stage.iter().filter(|op| matches!(op, Op::Gather(_) | Op::Plain(_))).cloned().collect())
        });
        Ok(Self { entries: entries.collect(), code: Mutex::new(Some(module)) })
    }

    /// # Safety
    /// The frame's limbs are valid for the stage, and `start` is a tile's.
    pub(super) unsafe fn run(&self, stage: usize, frame: &Frame, start: usize, gathers: &BTreeMap<u32, Vec<u32>>) {
        let (entry, indirect) = &self.entries[stage];
        let Frame { q, row, limbs, .. } = *frame;
        let mut details = [0; MAX_OPERANDS];
        for (op, operand) in indirect.iter().filter_map(|op| Some((op, op.operand()?))) {
            details[operand] = match op {
                Op::Gather(_) => gathers[&row.operands[operand].galois].as_ptr().expose_provenance(),
                _ => row.operands[operand].shift as usize,
            };
        }
        // SAFETY: the loop touches only its stage's limbs, at indices below their lengths, and `self` owns its code.
        unsafe { entry(limbs.as_ptr(), details.as_ptr(), row.scalars.as_ptr(), q.value(), q.word_inverse(), 4 * start) }
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        if let Some(module) = self.code.get_mut().ok().and_then(Option::take) {
            // SAFETY: the entries die with `self`, and none is running.
            unsafe { module.free_memory() };
        }
    }
}

fn emit(b: &mut FunctionBuilder, stage: &Stage) {
    let [entry, body, exit] = [(); 3].map(|()| b.create_block());
    b.append_block_params_for_function_params(entry);
    let offset = b.append_block_param(body, I64);
    b.switch_to_block(entry);
    let &[limbs, details, scalars, q, inverse, first] = b.block_params(entry) else { unreachable!("six parameters") };
    let q = b.ins().splat(I32X4, q);
    let inverse = b.ins().splat(I32X4, inverse);
    let bytes = b.ins().iconst(I64, 4 * TILE as i64);
    let end = b.ins().iadd(first, bytes);
    b.ins().jump(body, &[first.into()]);

    b.switch_to_block(body);
    let mut lanes = Lanes { b, q, inverse };
    let mut values: Vec<Value> = Vec::new();
    for op in stage {
        let of = |value: &cer_bundle::plan::Value| values[value.index()];
        let value = match op {
            Op::Load(operand) => {
                let limb = lanes.item(I64, limbs, *operand);
                let address = lanes.b.ins().iadd(limb, offset);
                lanes.item(I32X4, address, 0)
            }
            Op::Gather(operand) => {
                let limb = lanes.item(I64, limbs, *operand);
                let table = lanes.item(I64, details, *operand);
                let indices = lanes.b.ins().iadd(table, offset);
                let indices = [0, 1, 2, 3].map(|lane| {
                    let index = lanes.item(I32, indices, lane);
                    lanes.b.ins().uextend(I64, index)
                });
                lanes.pick(limb, indices)
            }
            Op::Plain(operand) => {
                let limb = lanes.item(I64, limbs, *operand);
                let shift = lanes.item(I64, details, *operand);
                let first = lanes.with(offset, 2, |ins, a, b| ins.ins().ushr(a, b));
                let indices = [0, 1, 2, 3].map(|lane| {
                    let index = lanes.with(first, lane, |ins, a, b| ins.ins().iadd(a, b));
                    lanes.b.ins().ushr(index, shift)
                });
                lanes.pick(limb, indices)
            }
            Op::Scalar(scalar) => {
                let word = lanes.item(I32, scalars, *scalar);
                lanes.b.ins().splat(I32X4, word)
            }
            Op::Add(x, y) => lanes.add(of(x), of(y)),
            Op::Sub(x, y) => lanes.sub(of(x), of(y)),
            Op::Neg(x) => lanes.sub(q, of(x)),
            Op::Dot(terms) => {
                let terms: Vec<_> = terms.iter().map(|(x, y)| (of(x), of(y))).collect();
                let parts: Vec<_> = terms.chunks(4).map(|terms| lanes.dot(terms)).collect();
                parts[1..].iter().fold(parts[0], |sum, &part| lanes.add(sum, part))
            }
            Op::Store(operand, x) => {
                let limb = lanes.item(I64, limbs, *operand);
                let address = lanes.b.ins().iadd(limb, offset);
                lanes.b.ins().store(MemFlagsData::trusted(), of(x), address, 0);
                of(x)
            }
            Op::Transform(..) | Op::Weighted(_) => unreachable!("a stage works word by word"),
        };
        // `q - 0` is the one result that is not yet a residue.
        values.push(if matches!(op, Op::Neg(_)) { lanes.fold(value) } else { value });
    }
    let next = lanes.with(offset, 16, |ins, a, b| ins.ins().iadd(a, b));
    let more = b.ins().icmp(IntCC::UnsignedLessThan, next, end);
    b.ins().brif(more, body, &[next.into()], exit, &[]);
    b.switch_to_block(exit);
    b.ins().return_(&[]);
    b.seal_all_blocks();
}

/// Modular arithmetic on four words.
struct Lanes<'a, 'b> {
    b: &'a mut FunctionBuilder<'b>,
    q: Value,
    inverse: Value,
}

impl Lanes<'_, '_> {
    fn item(&mut self, kind: Type, array: Value, index: u16) -> Value {
        self.b.ins().load(kind, MemFlagsData::trusted(), array, i32::from(index) * kind.bytes() as i32)
    }

    fn with(&mut self, x: Value, constant: i64, op: impl Fn(&mut FunctionBuilder, Value, Value) -> Value) -> Value {
        let constant = self.b.ins().iconst(I64, constant);
        op(self.b, x, constant)
    }

    fn pick(&mut self, limb: Value, indices: [Value; 4]) -> Value {
        (0..).zip(indices).fold(self.q, |vector, (lane, index)| {
            let bytes = self.with(index, 2, |ins, a, b| ins.ins().ishl(a, b));
            let address = self.b.ins().iadd(limb, bytes);
            let word = self.item(I32, address, 0);
            self.b.ins().insertlane(vector, word, lane)
        })
    }

    /// From `[0, 2q)` to `[0, q)`.
    fn fold(&mut self, x: Value) -> Value {
        let less = self.b.ins().isub(x, self.q);
        self.b.ins().umin(x, less)
    }

    fn add(&mut self, x: Value, y: Value) -> Value {
        let sum = self.b.ins().iadd(x, y);
        self.fold(sum)
    }

    fn sub(&mut self, x: Value, y: Value) -> Value {
        let difference = self.b.ins().isub(x, y);
        let more = self.b.ins().iadd(difference, self.q);
        self.b.ins().umin(difference, more)
    }

    /// The 64-bit products of the first two lanes, and of the last two.
    fn products(&mut self, x: Value, y: Value) -> [Value; 2] {
        let first = [x, y].map(|vector| self.b.ins().uwiden_low(vector));
        let last = [x, y].map(|vector| self.b.ins().uwiden_high(vector));
        [first, last].map(|[x, y]| self.b.ins().imul(x, y))
    }

    /// The low (0) or high (1) word of each of four 64-bit lanes.
    fn words(&mut self, wide: [Value; 2], which: u8) -> Value {
        let order = MemFlagsData::new().with_endianness(Endianness::Little);
        let [first, last] = wide.map(|half| self.b.ins().bitcast(I8X16, order, half));
        let bytes: ConstantData = (0..16).map(|byte| byte / 4 * 8 + which * 4 + byte % 4).collect();
        let mask = self.b.func.dfg.immediates.push(bytes);
        let picked = self.b.ins().shuffle(first, last, mask);
        self.b.ins().bitcast(I32X4, order, picked)
    }

    /// Four products at most, so that the sum is below `q * 2^32`.
    fn dot(&mut self, terms: &[(Value, Value)]) -> Value {
        let mut sum = self.products(terms[0].0, terms[0].1);
        for &(x, y) in &terms[1..] {
            let product = self.products(x, y);
            sum = [0, 1].map(|half| self.b.ins().iadd(sum[half], product[half]));
        }
        let low = self.words(sum, 0);
        let high = self.words(sum, 1);
        let quotient = self.b.ins().imul(low, self.inverse);
        let multiple = self.products(quotient, self.q);
        let multiple = self.words(multiple, 1);
        self.sub(high, multiple)
    }
}
