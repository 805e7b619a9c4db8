//! The result, the diff and the warnings of the haproxy_cert module.

use sluice_haproxy::ops::certificates::{Notice, Summary};
use sluice_haproxy::reply::Certificate;
use sluice_protocol::Shape::{List, Str};
use sluice_protocol::{Change, Report, Returned};

use crate::shared::certificate::{KEYS, Shown};
use crate::shared::loaded::LOADED;

#[rustfmt::skip]
pub const RETURNS: &[Returned] = &[
    Returned::dict("certificate", "The one that HAProxy has now. Null with O(state=absent), and for a CA file or a CRL.", KEYS),
    Returned::dict("previous", "The one that it had, or null.", KEYS),
    Returned::new("files", List(&Str), "The files on this host that were written or deleted."),
    LOADED,
];

pub fn write(summary: &Summary, report: &mut Report) {
    for (key, certificate) in [("certificate", &summary.after), ("previous", &summary.before)] {
        report.set(key, certificate.as_ref().map(|it| Shown::new(&summary.name, it)));
    }
    report.set("files", Vec::from_iter(summary.files.iter().map(|path| path.display().to_string())));
}

pub fn changes(summary: &Summary) -> Vec<Change> {
    let line = |it: &Certificate| {
        let expires = it.expires.map(|time| time.to_string()).unwrap_or_default();
        format!(
            "{}; serial {}; expires {expires}; {} in its chain",
            it.names.join(", "),
            it.serial,
            it.chain.len()
        )
    };
    let is_present = summary.after.is_some();
    let mut changes = Vec::from_iter(summary.changes_processes.then(|| Change {
        subject: summary.name.clone(),
        before: summary.before.as_ref().map(line).or(summary.contents.clone().map(|[before, _]| before)),
        after: summary.after.as_ref().map(line).or(summary.contents.clone().map(|[_, after]| after)),
    }));
    changes.extend(summary.lists.iter().map(|list| Change {
        subject: list.clone(),
        before: (!is_present).then(|| summary.name.clone()),
        after: is_present.then(|| summary.name.clone()),
    }));
    let files = summary.files.iter().map(|path| path.display().to_string());
    changes.extend(files.map(|subject| Change {
        subject,
        before: None,
        after: Some("changes on disk".into()),
    }));
    changes
}

pub fn warning(name: &str, notice: &Notice) -> String {
    match notice {
        Notice::ExpiredInChain(names) => format!(
            "the chain of {name} has expired certificates: {}. Clients may reject it",
            names.join(", ")
        ),
        Notice::OldResponse(path) => {
            format!(
                "{} is not the OCSP response of this certificate, so none is stapled. Renew it, and run the task again",
                path.display()
            )
        }
        Notice::KeptByServers => {
            format!("before HAProxy 2.4, the servers that present {name} keep the old one until a reload")
        }
        Notice::Unused => format!("nothing in HAProxy uses {name}. To serve it, set crt_list"),
        Notice::Shadowed { by, names } => format!(
            "{by} has {} too, and is served for those in place of {name}. Remove it, or renew it under its own path",
            names.join(", ")
        ),
        Notice::SortsFirst { before } => format!(
            "{name} sorts before {before}, so after a reload it is the first of its folder, which is often the \
             default certificate. Name the default on the `bind` line, before the folder"
        ),
    }
}
