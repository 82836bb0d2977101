//! Why no parameters will do, in words for the user.

use super::candidate::Search;
use crate::ckks::{Module, Op};
use crate::estimate::ErrorEstimate;
use crate::graph::Site;
use crate::pack::Packing;
use crate::tensor::{Diagnostic, Input, RANGE_SLACK, ValueId};

impl Search<'_> {
    fn error_at(&self, site: Option<Site>, message: String) -> Diagnostic {
        match site {
            Some(site) => {
                self.estimator.program.error(self.estimator.program[ValueId::new(site.index())].origin, message)
            }
            None => Diagnostic::plain(message),
        }
    }

    pub(super) fn cannot_bootstrap(&self, site: Site, log_n: u32) -> Diagnostic {
        self.error_at(Some(site), format!("a secure ring of 2^{log_n} has no room for this bootstrap"))
    }

    /// Points at the first bootstrap that was asked for, or else at the middle of the program.
    pub(super) fn too_fine_to_bootstrap(&self, packing: &Packing, log_n: u32, scale_bits: u32) -> Diagnostic {
        let nodes = &packing.module.main().nodes;
        let node = nodes.iter().find(|node| matches!(node.op, Op::Bootstrap(_))).or(nodes.get(nodes.len() / 2));
        let message = format!("this needs a bootstrap that is too precise for a secure ring of 2^{log_n}");
        let remedy =
            if self.estimator.calibration.is_some() { "" } else { ", or give `--calibrate` some sample inputs" };
        (self.error_at(node.map(|node| node.site), message))
            .note(format_args!("its values may be so large, or its errors grow so much, that it needs a scale of at least {scale_bits} bits"))
            .help(format!("allow a larger `within`, narrow the ranges with `assume`{remedy}"))
    }

    pub(super) fn not_like(&self, packing: &Packing, result: usize, log_n: u32) -> Diagnostic {
        let owners = self.estimator.program.outputs.iter().zip(&packing.outputs);
        let mut owners = owners.flat_map(|(output, port)| std::iter::repeat_n(output, port.layout.blocks));
        let output = owners.nth(result).expect("each result is an output's");
        let message = format!(
            "`{}` needs a bootstrap to get back to its input's level, and a secure ring of 2^{log_n} has no room for one",
            output.name
        );
        self.estimator.program.error(output.origin, message)
    }

    pub(super) fn too_precise(&self, estimate: &ErrorEstimate) -> Diagnostic {
        let program = self.estimator.program;
        let bound = estimate.bounds[estimate.worst];
        let output = &program.outputs[estimate.worst];
        let message = format!("`{}` cannot be promised within {:e}", output.name, output.within);
        let error = program.error(program[output.value].origin, message);
        let narrow = |input: &&Input| {
            let widths = input.hi.zip(&input.lo, |hi, lo| hi - lo - RANGE_SLACK * hi.abs());
            input.secret && input.hi != input.lo && widths.max() < 0.0
        };
        let error = program.inputs.iter().filter(narrow).fold(error, |error, Input { name, .. }| {
            error.note(format_args!("`{name}` may pass each end by a millionth of it, which is more than its whole range; subtract its offset before encrypting"))
        });
        let remedy = match self.estimator.calibration {
            Some(_) => "narrow the ranges with `assume`",
            None => "narrow the ranges with `assume`, or give `--calibrate` some sample inputs",
        };
        if !bound.error.is_finite() || bound.error <= output.within {
            return error.note("at any scale, the errors on the way to it may grow out of bounds").help(remedy);
        }
        let note =
            format!("it may reach {:.3e}, and at any scale it may be off by {:.1e}", bound.magnitude, bound.error);
        error.note(note).help(format!("write `within {:.1e}` or more, or {remedy}", 2.0 * bound.error))
    }

    /// Points at the product that first takes more levels than the ring holds, or else at the last.
    pub(super) fn too_deep(&self, module: &Module, log_n: u32, scale_bits: u32) -> Diagnostic {
        let limit = self.limits(log_n).key_bits;
        let depth = module.depth();
        let held = ((limit / f64::from(scale_bits)) as usize).saturating_sub(2);
        let main = module.main();
        let product =
            main.nodes.iter().find(|node| node.ty.wide && node.ty.level.index() <= depth.saturating_sub(held).max(1));
        let message = format!("this is too deep or too large for a secure ring of 2^{log_n}");
        let error = self.error_at(product.or(main.nodes.last()).map(|node| node.site), message);
        let note = format!(
            "its {depth} levels of at least {scale_bits} bits, its outputs and its keys must share {limit} bits"
        );
        let samples = if self.estimator.is_analysing() { " or give `--calibrate` some sample inputs" } else { "" };
        error.note(note).help(format!(
            "multiply fewer times in a row, narrow the input ranges{samples}, or allow a larger `within`"
        ))
    }
}
