//! The one binary: every module of sluice.lb, each in a folder of its name.

mod haproxy;
mod haproxy_acl;
mod haproxy_cert;
mod haproxy_info;
mod haproxy_map;
mod haproxy_reload;
mod haproxy_server;
/// Public for the simulator and the contract test.
pub mod internal_rolling_step;
mod keepalived_info;
mod lvs_info;
mod lvs_server;
mod lvs_service;
mod port_precheck;
mod shared;

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::ExitCode;

use sluice_protocol::Program;

/// For the fuzzer: the one parser of arguments that runs after the options are typed.
pub use self::port_precheck::entries::parse as parse_port_entries;

pub static MODULES: &[Program] = &[
    Program::of::<haproxy::Haproxy>(),
    Program::of::<haproxy_acl::HaproxyAcl>(),
    Program::of::<haproxy_cert::HaproxyCert>(),
    Program::of::<haproxy_info::HaproxyInfo>(),
    Program::of::<haproxy_map::HaproxyMap>(),
    Program::of::<haproxy_reload::HaproxyReload>(),
    Program::of::<haproxy_server::HaproxyServer>(),
    Program::of::<internal_rolling_step::RollingStep>(),
    Program::of::<keepalived_info::KeepalivedInfo>(),
    Program::of::<lvs_info::LvsInfo>(),
    Program::of::<lvs_server::LvsServer>(),
    Program::of::<lvs_service::LvsService>(),
    Program::of::<port_precheck::PortPrecheck>(),
];

/// Runs `sluice MODULE FILE`, or `MODULE FILE` when the program bears a module's name.
pub fn main(command_line: &[OsString]) -> ExitCode {
    let Some((program, arguments)) = command_line.split_first() else { return ExitCode::FAILURE };
    if let Some(module) = named_by(program) {
        return module.run(arguments);
    }
    let names = Vec::from_iter(MODULES.iter().map(|module| module.spec.name));
    if arguments == ["--list"] {
        println!("{}", names.join("\n"));
        return ExitCode::SUCCESS;
    }
    if let Some(module) =
        MODULES.iter().find(|module| arguments.first().is_some_and(|name| name == module.spec.name))
    {
        return module.run(&arguments[1..]);
    }
    // Ansible shows this for a copy in library/ that has been renamed.
    let usage = format!(
        "this program holds all the modules of sluice.lb. Give its file a name that ends with a module's, or run it \
         as `sluice MODULE FILE`. The modules are: {}",
        names.join(", ")
    );
    println!("{}", serde_json::json!({"changed": false, "failed": true, "msg": usage}));
    ExitCode::FAILURE
}

/// Ansible and the tarball put prefixes before a module's name. Nothing may follow it: a copy of
/// `lvs_info` that is called `lvs_service_info` must not run `lvs_service`.
fn named_by(program: &OsStr) -> Option<&'static Program> {
    let stem = Path::new(program).file_stem()?.to_string_lossy().to_lowercase().replace('-', "_");
    MODULES.iter().find(|module| format!("_{stem}").ends_with(&format!("_{}", module.spec.name)))
}
