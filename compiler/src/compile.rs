//! Compiles a program: [`search`] makes the decisions, and [`lower`] follows them.

use cer_bundle::Guard;
use cer_bundle::clear::Tensor;
use cer_bundle::files::Bundle;
use cer_bundle::plan::Split;

use crate::account::Recorder;
use crate::bootstrap::precision::noise_model;
use crate::estimate::simulation::{Sample, Simulator};
use crate::pack::Packing;
use crate::pipeline::{self, Lowered, lower};
use crate::search::{self, Effort, Found, Refused};
use crate::stage::{Ir, Observer, show};
use crate::tensor::{self, Diagnostic, Program};
use crate::{Decisions, Options, front, general};

pub struct Compiled {
    pub bundle: Bundle,
    /// Its plan, scheduled.
    pub split: Split,
    pub decisions: Decisions,
    pub effort: Effort,
    /// Its products of secrets in a row.
    pub(crate) depth: usize,
    packing: Packing,
    simulator: Simulator,
}

/// What a simulated run gives.
pub struct Simulated {
    pub outputs: Vec<Tensor>,
    /// For each of the bundle's guards.
    pub raised: Vec<bool>,
}

pub fn compile(mut program: Program, options: &Options, observer: Observer) -> Result<Compiled, Diagnostic> {
    let _span = tracing::info_span!("compile").entered();
    options.general_client().map(|client| general::admit(client, &program)).transpose()?;
    program.leave_labels();
    // Analysis cannot follow an error from pass to pass. Calibration can, and has rolled the program already.
    if options.nominal.is_some() {
        tensor::roll(&mut program);
    }
    let settled = front::limits::admit(&program).and_then(|()| tensor::settled(&program));
    show(observer, "elaborate", Ir::Tensor(settled.as_ref().unwrap_or(&program)));
    let program = settled?;
    let (program, Found { decisions, readings, effort, .. }) = match search::decide(&program, options) {
        Ok(found) => (program, found),
        Err(_) if let Some(coarser) = general::rounded(&program, options) => coarser,
        Err(Refused { error, approximations }) => {
            // The tensor IR is worth seeing even where no parameters will do for it.
            approximations.iter().for_each(|own| _ = pipeline::tensor_passes(&program, own, options, observer));
            return Err(error);
        }
    };

    let mut recorder = options.account.then(|| Recorder::new(&program, &decisions, options));
    let mut lowered = lower(&program, &decisions, options, &mut |pass, ir| {
        recorder.iter_mut().for_each(|recorder| recorder.see(pass, ir));
        observer(pass, ir);
    })?;
    recorder.into_iter().for_each(|recorder| recorder.close(&mut lowered, &readings));
    let Lowered { bundle, split, packing, arithmetic } = lowered;
    let simulator = Simulator::new(&packing, noise_model(&decisions.chain, &packing.module));
    Ok(Compiled { bundle, split, decisions, effort, depth: arithmetic.least_depth(), packing, simulator })
}

impl Compiled {
    /// Runs the ckks IR in the clear, with its approximations and modelled noise. The inputs are in the bundle's order.
    pub fn simulate(&self, secret: &[Tensor], public: &[Tensor], seed: u64) -> Simulated {
        let run = self.simulator.run(&self.packing, Sample { secret, public }, seed, 1.0, None);
        let outputs = self.bundle.spec.outputs.iter().zip(run.outputs);
        Simulated {
            outputs: outputs.map(|(output, (values, _))| Tensor::new(output.tensor.shape.clone(), values)).collect(),
            raised: run.guards.iter().map(|&size| size > Guard::THRESHOLD).collect(),
        }
    }
}
