use std::process::ExitCode;

fn main() -> ExitCode {
    sluice::main(&Vec::from_iter(std::env::args_os()))
}
