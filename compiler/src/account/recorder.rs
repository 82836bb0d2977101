//! Looks on while a program is compiled, and gives its bundle an account.

use std::collections::HashMap;
use std::fmt;
use std::rc::Rc;

use cer_bundle::files::VERSION;

use super::places::Places;
use super::precisions::{Programs, precisions};
use super::values::{Lines, Values};
use super::work::{Counter, Sum};
use super::{Account, File, Line, Listing, MOST_LINES, PassCounts, clipped};
use crate::ckks::Op;
use crate::cost::Machine;
use crate::estimate::readings::Reading;
use crate::graph::Function;
use crate::pipeline::Lowered;
use crate::tensor::{Kind, Program, Range, Sources};
use crate::{Decisions, Ir, Options, Pass, STAGES};

const MOST_LINE_BYTES: usize = 400;
/// Later passes merge the launches of several lines, so time is shared out among the lines after this one.
const TIMED_AFTER: &str = "vertical-fusion";

pub struct Recorder<'a> {
    written: &'a Program,
    /// With its functions approximated.
    fitted: Program,
    decisions: &'a Decisions,
    options: &'a Options,
    machine: Machine,
    /// Of the tensor IR after its last pass.
    places: Places,
    /// The place of each site.
    of_text: HashMap<String, usize>,
    /// In a limb of each plaintext.
    words: Vec<usize>,
    timed: Rc<Sum>,
    passes: Vec<PassCounts>,
    listings: Vec<Listing>,
}

fn nodes<Op, Type>(functions: &[Function<Op, Type>]) -> usize {
    functions.iter().map(|function| function.nodes.len()).sum()
}

impl<'a> Recorder<'a> {
    pub fn new(written: &'a Program, decisions: &'a Decisions, options: &'a Options) -> Self {
        let mut recorder = Self {
            written,
            fitted: Program::default(),
            decisions,
            options,
            machine: options.device(),
            places: Places::new(written),
            of_text: HashMap::new(),
            words: Vec::new(),
            timed: Rc::default(),
            passes: Vec::new(),
            listings: Vec::new(),
        };
        recorder.see("elaborate", Ir::Tensor(written));
        recorder
    }

    /// As an [`crate::Observer`].
    pub fn see(&mut self, pass: &str, ir: Ir) {
        let _span = tracing::debug_span!("account").entered();
        match (ir, pass) {
            (Ir::Tensor(program), "approximate") => self.fitted = program.clone(),
            (Ir::Tensor(program), "simplify") => self.places = Places::new(program),
            (Ir::Ckks(module), "pack") => self.of_text = self.places.by_text(&module.sites),
            _ => {}
        }
        let (size, run) = match ir {
            Ir::Tensor(program) => (program.nodes.len(), None),
            Ir::Ckks(module) => {
                let n = self.decisions.chain.parameters.n();
                let is_periodic = self.options.runs(Pass::PeriodicPlaintexts);
                self.words =
                    module.plaintexts.iter().map(|plain| if is_periodic { 2 * plain.period } else { n }).collect();
                (nodes(&module.functions), None)
            }
            Ir::Poly(module) => (nodes(&module.functions), None),
            Ir::Limb(module) => {
                let sum = Counter::run(module, &self.machine, &self.places, &self.words);
                if pass == TIMED_AFTER {
                    self.timed = sum.clone();
                }
                (module.functions.iter().map(|function| function.steps.len()).sum(), Some(sum.totals))
            }
            // The bundle has these.
            Ir::Plan(_) | Ir::Cuda(_) => return,
        };
        let disabled = Pass::NAMES.iter().any(|&(name, own)| name == pass && !self.options.runs(own));
        self.passes.push(PassCounts { ir: ir.name().into(), pass: pass.into(), disabled, size, run });
        let is_last = STAGES.iter().any(|&(name, passes)| name == ir.name() && passes.last() == Some(&pass));
        if is_last && !matches!(ir, Ir::Tensor(_)) {
            self.listings.push(Listing::new(ir.name(), ir, |site| self.place_of(site)));
        }
    }

    fn place_of(&self, site: &str) -> Option<usize> {
        self.of_text.get(site).copied()
    }

    /// `readings` are the error estimator's.
    pub fn close(mut self, Lowered { bundle, arithmetic, packing, .. }: &mut Lowered, readings: &[Reading]) {
        let _span = tracing::debug_span!("account").entered();
        self.listings.insert(0, tensor_listing(&arithmetic.program, &arithmetic.ranges, &self.places));
        let Self { places, timed, .. } = &self;
        let programs = &Programs { written: self.written, fitted: &self.fitted, last: &arithmetic.program };
        // Operations that start at one column have sites of one text, so only those that are refreshed may answer to it.
        let module = &packing.module;
        let refreshes = module.main().nodes.iter().filter(|node| matches!(node.op, Op::Bootstrap(_)));
        let origins: HashMap<_, _> =
            refreshes.map(|node| (&module.sites[node.site.index()], places.origin(node.site))).collect();
        let bootstraps = bundle.report.bootstraps.iter().filter_map(|own| *origins.get(&own.sites[0])?);
        let precisions = precisions(programs, packing, readings, &self.options.calibration);
        let values =
            Values::new(programs.last, places, packing, &self.decisions.outputs, &precisions, bootstraps.collect());

        let scale = if timed.time.all > 0.0 { bundle.report.modelled_seconds / timed.time.all } else { 0.0 };
        let mut lines = Lines::new();
        values.describe(&mut lines);
        if self.options.nominal.is_some() {
            lines.values_mut().for_each(|line| line.precision = None);
        }
        for (&at, time) in &timed.lines {
            let line = lines.entry(at).or_default();
            [line.seconds, line.own_seconds, line.bootstrap_seconds] =
                [time.all, time.own, time.bootstraps].map(|part| part * scale);
        }
        let files = files(&programs.last.sources);
        let shown = lines.into_iter().filter(|&((file, line), _)| line <= files[file].lines.len());
        let account = Account {
            version: VERSION,
            lines: shown.map(|((file, line), figures)| Line { file, line, ..figures }).collect(),
            files,
            steps: values.steps(),
            plan_places: bundle.plan.sites.iter().map(|site| self.place_of(site)).collect(),
            places: self.places.all,
            machine: self.machine,
            passes: self.passes,
            listings: self.listings,
        };
        account.encode().into_iter().for_each(|bytes| bundle.attach_account(bytes));
    }
}

/// Its comments have no call chain. But it has one for each value that is no constant, in order.
fn tensor_listing(program: &Program, ranges: &[Range], places: &Places) -> Listing {
    let mut origins = program.nodes.iter().filter(|node| node.kind != Kind::Const).map(|node| node.origin);
    Listing::new("tensor", fmt::from_fn(|f| program.print_values(f, Some(ranges))), |_| {
        origins.next().map(|origin| places.of(origin))
    })
}

fn files(sources: &Sources) -> Vec<File> {
    let mut room = MOST_LINES;
    let file = |id| {
        let mut all = sources.text(id).lines();
        let lines: Vec<_> = all.by_ref().take(room).map(|line| clipped(line, MOST_LINE_BYTES)).collect();
        room -= lines.len();
        File { name: sources.name(id).into(), lines, omitted: all.count() }
    };
    sources.ids().map(file).collect()
}
