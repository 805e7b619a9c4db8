//! Runs a module: arguments, plan, apply, and exactly one result.

use std::any::Any;
use std::collections::BTreeMap;
use std::error::Error;
use std::ffi::OsString;
use std::io::{self, BufWriter, Write};
use std::panic;
use std::path::Path;
use std::process::ExitCode;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, bail};
use serde_json::Value;

use crate::input::Input;
use crate::secrets::Secrets;
use crate::{Change, Opt, Options, Report, Spec, validate};

/// A value of this type is a plan: what was observed, and what to do about it.
pub trait Module: Sized {
    const SPEC: &'static Spec;
    type Options: Options;

    /// Observes and decides. Changes nothing. A module that only reads does all its work here.
    fn plan(options: Self::Options, report: &mut Report) -> Result<Self>;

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

    /// Adds the cure to an error, in terms of this module's options. `None` leaves the error as it is.
    fn explain(_error: &(dyn Error + 'static)) -> Option<String> {
        None
    }
}

/// What is known of a run when it ends, even by a panic.
#[derive(Default)]
struct Progress {
    secrets: OnceLock<Secrets>,
    is_applying: AtomicBool,
}

impl Progress {
    fn mask(&self, report: &mut Report) {
        if let Some(secrets) = self.secrets.get().filter(|secrets| !secrets.is_empty()) {
            report.mask(secrets);
        }
    }
}

/// A module with its type erased, for a registry.
pub struct Program {
    pub spec: &'static Spec,
    pub options: fn() -> Vec<Opt>,
    /// Whether validated arguments make typed options. It touches nothing.
    pub accepts: fn(&Value) -> Result<()>,
    steps: fn(Input, &mut Report, &Progress) -> Result<()>,
    explain: fn(&(dyn Error + 'static)) -> Option<String>,
}

impl Program {
    pub const fn of<M: Module>() -> Self {
        Program {
            spec: M::SPEC,
            options: M::Options::declared,
            accepts: |validated| M::Options::parse(validated).map(drop),
            steps: steps::<M>,
            explain: M::explain,
        }
    }

    /// The whole of a module's `main`, given what follows its name on the command line: a JSON file, or the JSON itself.
    pub fn run(&self, arguments: &[OsString]) -> ExitCode {
        let input = || match arguments {
            [json] if json.as_encoded_bytes().starts_with(b"{") => Input::parse(json.as_encoded_bytes()),
            [path] => Input::read(Path::new(path)),
            _ => bail!(
                "this is the Ansible module sluice.lb.{}; it takes the path of a JSON file",
                self.spec.name
            ),
        };
        // The default hook would print a panic's message, in which no secret is masked.
        panic::set_hook(Box::new(|_| {}));
        let progress = Progress::default();
        let (report, succeeded) = panic::catch_unwind(|| self.follow(&progress, &input))
            .unwrap_or_else(|panic| (self.report_panic(&*panic, &progress), false));
        if print(&report).is_ok() && succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE }
    }

    /// Runs the module, turning every error into a failed report. Also says if it succeeded.
    pub fn execute(&self, input: &dyn Fn() -> Result<Input>) -> (Report, bool) {
        self.follow(&Progress::default(), input)
    }

    fn follow(&self, progress: &Progress, input: &dyn Fn() -> Result<Input>) -> (Report, bool) {
        let mut report = Report::default();
        let outcome = input().and_then(|input| (self.steps)(input, &mut report, progress));
        if let Err(error) = &outcome {
            let causes =
                error.chain().map(|cause| (self.explain)(cause).unwrap_or_else(|| cause.to_string()));
            report.fail(causes.collect::<Vec<_>>().join(": "));
        }
        progress.mask(&mut report);
        (report, outcome.is_ok())
    }

    fn report_panic(&self, panic: &dyn Any, progress: &Progress) -> Report {
        let cause = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
        let mut report = Report::default();
        // Nobody knows how far the change got.
        report.changed = progress.is_applying.load(Ordering::Relaxed);
        report.fail(format!(
            "bug in sluice.lb.{}, please report it: {}",
            self.spec.name,
            cause.unwrap_or("panic")
        ));
        progress.mask(&mut report);
        report
    }
}

fn steps<M: Module>(input: Input, report: &mut Report, progress: &Progress) -> Result<()> {
    let declared = M::Options::declared();
    let mut arguments = Value::Object(validate(&declared, input.arguments)?);
    let options = M::Options::parse(&arguments);
    let mut secrets = Secrets::default();
    secrets.take_from(&declared, arguments.as_object_mut().expect("it was made from a map"));
    progress.secrets.get_or_init(|| secrets);
    report.is_secret = input.is_secret;
    if !input.is_secret {
        report.set("invocation", BTreeMap::from([("module_args", arguments)]));
    }
    let plan = M::plan(options?, report)?;
    let changes = plan.changes();
    progress.is_applying.store(!input.check_mode, Ordering::Relaxed);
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
    report.write_to(&mut out)?;
    out.flush()
}
