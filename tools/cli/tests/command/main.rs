//! The `cer` command, through the built binary.

mod accelerator;
mod batches;
mod bootstraps;
mod calibration;
mod compiling;
mod damage;
mod faults;
mod feedback;
mod gpus;
mod harness;
mod help;
mod hostile;
mod import;
mod limits;
mod lola;
mod manual;
mod mapped;
mod mismatches;
mod models;
mod names;
mod needs;
mod page;
mod reports;
mod secrets;
mod steps;
mod writing;
