//! sluice.lb.haproxy_info: reads frontends, backends and servers.

mod extras;
mod options;
mod result;

use std::error::Error;
use std::slice;

use anyhow::{Result, bail};
use sluice_haproxy::ops::survey::Survey;
use sluice_haproxy::{Access, Refusal, Session, StateFile};
use sluice_protocol::{Module, Report, Spec};

use self::options::Options;
use crate::shared;

const SPEC: Spec = Spec {
    name: "haproxy_info",
    summary: "Read the state of HAProxy's frontends, backends and servers",
    doc: &["Returns what C(show stat) knows, with numbers and booleans. A socket of any level will do."],
    version_added: "1.0.0",
    notes: &[
        "It reads one process. Under C(nbproc) or with several instances, loop over the sockets.",
        "A dead server has no 5xx answers, so compare its good answers with its sessions.",
        "It misses a map or an ACL file that hundreds of rules use, because HAProxy leaves that out of its list.",
    ],
    makes_changes: false,
    examples: include_str!("examples.yml"),
    returns: result::RETURNS,
};

pub struct HaproxyInfo;

impl Module for HaproxyInfo {
    const SPEC: &'static Spec = &SPEC;
    type Options = Options;

    fn plan(options: Options, report: &mut Report) -> Result<Self> {
        let selection =
            shared::haproxy::selection([options.server, options.host], options.backend, options.address)?;
        let (sockets, masters) = (options.socket.map(|it| it.0), options.master_socket.map(|it| it.0));
        let session = Session::open_as_given(Access { sockets, masters, state_file: StateFile::None })?;
        let address = session.clients()[0].address();
        report.set("socket", address.to_string());
        if session.clients().iter().any(|other| other.address() != address) {
            report.warn(format!(
                "only the process behind {address} was read, the first of {}. To read the others, loop over their \
                 sockets",
                session.clients().len()
            ));
        }
        for extra in options.include.unwrap_or_default() {
            extras::write(&session.clients()[0], extra, report)?;
        }
        let survey = Survey::take(&session, &selection)?;
        match selection.misses(slice::from_ref(&survey.snapshot)) {
            Some(misses) if options.fail_on_not_found => bail!(Refusal::NotFound(misses)),
            Some(misses) => report.warn(misses.to_string()),
            None => {}
        }
        result::write(&survey, &selection, report);
        Ok(HaproxyInfo)
    }

    fn explain(error: &(dyn Error + 'static)) -> Option<String> {
        shared::explain(error)
    }
}
