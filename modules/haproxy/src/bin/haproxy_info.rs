use std::process::ExitCode;

use sluice_haproxy::info::Query;

fn main() -> ExitCode {
    sluice_protocol::run::<Query>()
}

#[test]
fn docs() {
    sluice_protocol::docs::check::<Query>();
}
