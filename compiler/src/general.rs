//! A client for any program: its keys and its table's encodings are fixed before any question is known.

use cer_bundle::{ClientSpec, Encoding, Layout, Scale, TensorSpec};
use cer_kernels::{MAX_LOG_N, MIN_LOG_N};

use crate::Options;
use crate::pack::general_factor;
use crate::search::{self, Found};
use crate::tensor::grids::Grids;
use crate::tensor::{Diagnostic, Input, Program};
use crate::workloads::Wishes;

/// The levels that a question may take where none are asked for: in all, and between two bootstraps.
const USUAL_DEPTH: usize = 22;
const USUAL_DEPTH_BETWEEN: usize = 16;
/// The bits after the point that one operation keeps. A mean of a group of any size, among 10,000 rows, needs the first.
/// The second leaves room for a bootstrap, or for more levels.
const PRECISIONS: [u32; 2] = [36, 22];
/// An output on a grid is exact once it is rounded, if it is within this share of a step.
const ROUNDED_SHARE: f64 = 0.45;

#[derive(Clone, Copy, Debug, Default)]
pub struct General {
    pub depth: Option<usize>,
    pub bootstrap: bool,
    pub insecure_test_ring: bool,
}

impl General {
    /// For the secret inputs of a program with no output. The first axis of each has the most rows that it can hold.
    pub fn client(self, table: &Program) -> Result<ClientSpec, Diagnostic> {
        if let Some(output) = table.outputs.first() {
            let error = table.error(output.origin, "a table for `--general` has inputs alone");
            return Err(error.help("put each question in a program of its own, and compile that with `--compatible`"));
        }
        if table.inputs.is_empty() {
            return Err(Diagnostic::plain("this table has no input"));
        }
        let keys = self.keys()?;
        let parameters = &keys.parameters;
        let input = |input: &Input| {
            let range = input.domain();
            let is_by_rows = |rank: usize| rank == 0 || rank < input.shape.len();
            let refusal = match () {
                () if input.float32.is_some() => "a table cannot be `by float32`",
                () if !input.secret => {
                    "a table's inputs are secret; declare a public one in the question that takes it"
                }
                () if ![&range.lo, &range.hi]
                    .into_iter()
                    .chain(&range.step)
                    .all(|own| is_by_rows(own.shape().len()))
                    || range.cells.len() > 1 && input.shape.len() < 2 =>
                {
                    "the first axis has the rows, so all along it must have one range"
                }
                () => {
                    let scale = Scale(parameters.scale(parameters.top()).0 / general_factor(&range));
                    let encoding =
                        Encoding::new(Layout::by_columns(&input.shape, parameters.slots()), parameters.top(), scale);
                    return Ok(TensorSpec { name: input.name.clone(), shape: input.shape.clone(), range, encoding });
                }
            };
            Err(table.error(input.origin, refusal))
        };
        let inputs = table.inputs.iter().map(input).collect::<Result<_, _>>()?;
        let spec = ClientSpec { inputs, columns: table.columns(), outputs: Vec::new(), general: true, ..keys.clone() };
        spec.check().map(|()| spec).map_err(|cause| Diagnostic::plain(format!("this table cannot be stored: {cause}")))
    }

    /// In the smallest ring that has room for the levels, and for all its slots.
    fn keys(self) -> Result<ClientSpec, Diagnostic> {
        let Self { depth, bootstrap, insecure_test_ring } = self;
        let levels = depth.unwrap_or(if bootstrap { USUAL_DEPTH_BETWEEN } else { USUAL_DEPTH });
        let in_ring = |(precision, log_n): (u32, u32)| {
            let slots = 1 << (log_n - 1);
            Wishes { slots, levels, bound: 1.0, precision, rotations: None, bootstrap, insecure_test_ring }
                .for_programs(log_n)
        };
        let precisions = PRECISIONS[usize::from(bootstrap)..].iter();
        let mut choices =
            precisions.flat_map(|&precision| (MIN_LOG_N..=MAX_LOG_N).map(move |log_n| (precision, log_n)));
        (levels > 0).then(|| choices.find_map(in_ring)).flatten().ok_or_else(|| {
            Diagnostic::plain(format!("no secure ring has a chain of {levels} levels"))
                .help("give another `--depth`; `--general=bootstrap` serves programs of any")
        })
    }
}

/// Refuses a program whose secret inputs are not those of the table. It may leave some out, and have fewer rows.
pub(crate) fn admit(client: &ClientSpec, program: &Program) -> Result<(), Diagnostic> {
    for input in program.inputs.iter().filter(|input| input.secret) {
        let name = &input.name;
        let Some(own) = client.inputs.iter().find(|own| own.name == *name) else {
            let names: Vec<_> = client.inputs.iter().map(|own| format!("`{}`", own.name)).collect();
            return Err(program.error(input.origin, format!("the table has no `{name}`; it has {}", names.join(", "))));
        };
        let has_other_columns = !input.columns.is_empty() && client.columns.get(name) != Some(&input.columns);
        let fault = if input.shape.get(1..) != own.shape.get(1..) || input.shape.first() > own.shape.first() {
            format!("the table's `{name}` has shape {:?}, or fewer rows", own.shape)
        } else if input.domain() != own.range || has_other_columns {
            format!("the table's `{name}` has another range, grid or list of names")
        } else {
            continue;
        };
        return Err(program.error(input.origin, fault).help("declare it as the table does"));
    }
    Ok(())
}

/// For a program that asks more precision than the client has: the same, with its outputs on grids only as precise as their
/// rounding needs.
pub(crate) fn rounded(program: &Program, options: &Options) -> Option<(Program, Found)> {
    options.general_client()?;
    let grids = Grids::new(program);
    let mut coarse = program.clone();
    let mut loosened = Vec::new();
    for (at, output) in coarse.outputs.iter_mut().enumerate() {
        let within = ROUNDED_SHARE * grids.of(program, output.value).common().unit();
        if within > output.within && output.like.is_none() {
            output.within = within;
            loosened.push(at);
        }
    }
    let found = (!loosened.is_empty()).then(|| search::decide(&coarse, options).ok())??;
    loosened.iter().all(|&at| found.decisions.outputs[at].step.is_some()).then_some((coarse, found))
}
