use std::process::ExitCode;

use sluice_haproxy::task::Task;

fn main() -> ExitCode {
    sluice_protocol::run::<Task>()
}

#[test]
fn docs() {
    sluice_protocol::docs::check::<Task>();
}
