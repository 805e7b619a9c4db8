//! The way through a module, and its one exit.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, anyhow, bail};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::input::Input;
use crate::{Change, Report, Spec, parse, validate};

/// A value of this type is a plan: what was observed, and what to do about it.
pub trait Module: Sized {
    const SPEC: &'static Spec;
    type Params: DeserializeOwned;

    /// Observes and decides. Changes nothing. A module that only reads does all its work here.
    fn plan(params: Self::Params, report: &mut Report) -> Result<Self>;

    /// The planned steps. `changed` and `diff` come from them.
    fn changes(&self) -> Vec<Change> {
        Vec::new()
    }

    /// Runs instead of `apply` in check mode: reports what would happen.
    fn predict(self, _report: &mut Report) -> Result<()> {
        Ok(())
    }

    /// Carries out the plan, waits and verifies. Runs even when `changes` is empty.
    fn apply(self, _report: &mut Report) -> Result<()> {
        Ok(())
    }
}

/// The whole of a module's `main`.
pub fn run<M: Module>() -> ExitCode {
    let (report, succeeded) =
        execute::<M>(|| match std::env::args_os().skip(1).collect::<Vec<_>>().as_slice() {
            [path] => Input::read(Path::new(path)),
            _ => bail!(
                "this is the Ansible module sluice.lb.{}; it takes the path of a JSON file",
                M::SPEC.name
            ),
        });
    if print(&report).is_ok() && succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Runs a module, turning every error and panic into a failed report. Also says if it succeeded.
pub fn execute<M: Module>(input: impl FnOnce() -> Result<Input>) -> (Report, bool) {
    let mut report = Report::default();
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| steps::<M>(input()?, &mut report)));
    let outcome = outcome.unwrap_or_else(|panic| {
        let cause =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(anyhow!("bug in sluice.lb.{}, please report it: {}", M::SPEC.name, cause.unwrap_or("panic")))
    });
    if let Err(error) = &outcome {
        report.fail(format!("{error:#}"));
    }
    (report, outcome.is_ok())
}

fn steps<M: Module>(input: Input, report: &mut Report) -> Result<()> {
    let arguments = Value::Object(validate(M::SPEC.options, input.arguments)?);
    let params = parse(&arguments);
    report.set("invocation", BTreeMap::from([("module_args", arguments)]));
    let plan = M::plan(params?, report)?;
    let changes = plan.changes();
    if input.check_mode { plan.predict(report) } else { plan.apply(report) }?;
    if !changes.is_empty() {
        report.mark_changed();
        if input.diff {
            report.set_diff(&changes);
        }
    }
    Ok(())
}

fn print(report: &Report) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    serde_json::to_writer(&mut out, report)?;
    out.write_all(b"\n")?;
    out.flush()
}
