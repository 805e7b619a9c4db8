use sluice_rolling::RollingStep;

fn main() -> std::process::ExitCode {
    sluice_protocol::run::<RollingStep>()
}

#[test]
fn docs() {
    sluice_protocol::docs::check::<RollingStep>()
}
