//! Runs another module inside this one.

use anyhow::Result;
use serde_json::Value;
use sluice_protocol::{Module, Report, parse, validate};

/// The module's parameters, with its own defaults for what `arguments` leaves out or null.
pub fn params<M: Module>(arguments: Value) -> Result<M::Params> {
    let mut given: serde_json::Map<_, _> = serde_json::from_value(arguments)?;
    given.retain(|_, value| !value.is_null());
    parse(&validate(M::SPEC.options, given)?.into())
}

/// Of the module's result, only `changed` and the warnings reach `report`.
pub fn run<M: Module>(params: M::Params, report: &mut Report) -> Result<()> {
    let mut inner = Report::default();
    let outcome = M::plan(params, &mut inner).and_then(|plan| plan.apply(&mut inner));
    report.absorb(inner);
    outcome
}
