//! The maps, ACLs and certificates of one process.

use anyhow::Result;
use serde::Serialize;
use sluice_haproxy::Client;
use sluice_haproxy::ops::certificates;
use sluice_haproxy::ops::patterns::{self, Kind};
use sluice_protocol::Report;

use super::options::Extra;
use crate::shared::certificate::Shown;

#[derive(Serialize)]
struct File {
    path: String,
    entries: usize,
}

pub fn write(client: &Client, extra: Extra, report: &mut Report) -> Result<()> {
    let (key, kind) = match extra {
        Extra::Maps => ("maps", Kind::Map),
        Extra::Acls => ("acls", Kind::Acl),
        Extra::Certificates => {
            let all = certificates::inventory(client)?;
            report.set("certificates", Vec::from_iter(all.iter().map(|(path, it)| Shown::new(path, it))));
            return Ok(());
        }
    };
    let files = patterns::inventory(client, kind)?.into_iter().map(|(path, entries)| File { path, entries });
    report.set(key, Vec::from_iter(files));
    Ok(())
}
