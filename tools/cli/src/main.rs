mod allocator;

use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: allocator::Watchful = allocator::Watchful;

fn main() -> ExitCode {
    cer_cli::main(std::env::args_os()).into()
}
