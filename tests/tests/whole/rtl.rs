//! The Verilated accelerator: its words against the CPU's, and its cycles against the simulator's.

use cer_bundle::Accelerator;
use cer_bundle::plan::Schedule;
use cer_compiler::cost::Machine;
use cer_compiler::{KeySwitch, Options};
use cer_runtime::LoadedModel;
use cer_runtime::self_test::random_plan;
use cer_simulator::{Assembly, Bench, Simulator};
use cer_tests::encrypted::{Client, build, one_thread, parse, test_ring};
use cer_tests::random_program::random_inputs;

/// With 32 lanes a limb of the smallest ring has 32 rows, the fewest there can be, and a channel has two masters.
const LANES: [u32; 2] = [8, 32];

/// It holds 48 limbs of the smallest ring, so that a plan spills.
fn machine(lanes: u32) -> Accelerator {
    let u280 = Machine::find("u280").unwrap().accelerator.unwrap();
    Accelerator { bank_rows: 12, ..u280 }.with_lanes(lanes)
}

/// The device, its bench, and the simulator's cycles.
fn rtl(schedule: &Schedule, lanes: u32, stall_seed: u32) -> (Simulator, Bench, u64) {
    let binary = Assembly::new(schedule, &machine(lanes)).unwrap().link().unwrap();
    let mut bench = binary.bench(&|| {}).unwrap();
    bench.hbm.stall_seed = stall_seed;
    let device = Simulator::with(schedule, binary, Some(bench.clone())).unwrap();
    let cycles = device.timing.cycles;
    (device, bench, cycles)
}

#[test]
fn random_plans_give_the_interpreters_words_however_hbm_stalls() {
    for (seed, lanes) in (0..8).zip(LANES.into_iter().cycle()) {
        let case = random_plan(seed, 10, &[].into());
        case.assert_agrees(&mut rtl(&case.schedule, lanes, seed as u32 / 2).0);
    }
}

#[test]
fn each_method_gives_the_cpus_words_in_the_simulators_cycles() {
    let program =
        parse("input x: secret[8] in -1 .. 1\noutput y = (rotate(x, 1) * x + rotate(x, 2)) ** 8 / 256 within 0.1");
    for key_switch in [KeySwitch::Hybrid, KeySwitch::Klss, KeySwitch::Adaptive] {
        let options = Options { key_switch, machine: Machine::find("u280").unwrap(), ..test_ring() };
        let bundle = build(&program, &options).bundle;
        let client = Client::new(&bundle, &program, &random_inputs(&program, 1), 1);
        let expected = client.run(&bundle, one_thread());
        let schedule = Schedule::new(&bundle.plan).unwrap();
        for (lanes, stall_seed) in LANES.into_iter().flat_map(|lanes| [(lanes, 0), (lanes, 7)]) {
            let (device, bench, simulated) = rtl(&schedule, lanes, stall_seed);
            let model = LoadedModel::on_device((&bundle).into(), |_| Ok(device), &|_, _| {}).unwrap();
            assert!(client.run_in(&bundle, model) == expected, "{key_switch:?} on {lanes} lanes, stalls {stall_seed}");
            let cycles = bench.counts().unwrap().cycles;
            let agree = 20 * cycles.abs_diff(simulated) <= cycles;
            assert!(if stall_seed == 0 { agree } else { cycles > simulated }, "{cycles} against {simulated}");
        }
    }
}
