//! The state file for one reload, whose configuration is known. Pure.
//!
//! A line as HAProxy dumps it would pin its server's port, resolved address, `ssl` and check port.

use std::collections::HashSet;

use super::carry;
use crate::config::Configuration;
use crate::deleted::Deleted;
use crate::reply;
use crate::state_file::lines::{self, Dump};

/// Places in version 1 of the format. The fields from `ssl` on are optional.
const ADDRESS: usize = 4;
const CONFIGURED_WEIGHT: usize = 8;
const PORT: usize = 18;
const SSL: usize = 20;

pub fn for_reload(
    dump: &Dump,
    deleted: &[Deleted],
    configuration: Option<&Configuration>,
) -> reply::Result<String> {
    let down = dump.states.iter().filter(|state| carry::is_down(state));
    let down: HashSet<_> = down.map(|state| &state.id).collect();
    let selected = lines::select(dump, &[], &down, configuration);
    let mut lines = selected.lines();
    let mut file = String::from_iter(lines.by_ref().take(2).flat_map(|line| [line, "\n"]));
    for (state, line) in reply::state(selected.as_bytes())?.iter().zip(lines) {
        if deleted.iter().any(|it| it.id == state.id) {
            continue;
        }
        let declared = configuration.and_then(|it| it.server(&state.id).ok()?);
        let lives_by_dns =
            state.from_srv_record || declared.is_some_and(|it| it.is_dns_slot() || it.needs_saved_address());
        let mut fields = Vec::from_iter(line.split(' ').take(SSL).map(String::from));
        match declared.and_then(|it| it.target.as_ref().ok()) {
            Some(target) if !target.is_srv_record() && fields.len() > PORT => {
                fields[PORT] = target.port.to_string();
                // HAProxy takes the line's weight only if the configured one is unchanged.
                if let Some(Ok(weight)) =
                    declared.map(|it| &it.weight).filter(|_| state.weight == 0 && state.initial_weight > 0)
                {
                    fields[CONFIGURED_WEIGHT] = weight.to_string();
                }
                if !(state.renamed || (lives_by_dns && state.fqdn.as_deref() == Some(&target.host))) {
                    fields[ADDRESS] = "-".into();
                }
            }
            _ if lives_by_dns => {}
            // Its state is set after the reload instead.
            _ => continue,
        }
        file += &(fields.join(" ") + "\n");
    }
    for it in deleted {
        let Some(target) = configuration.and_then(|next| it.target_in(next)) else { continue };
        // Down and in maintenance, with its check paused and its agent off. HAProxy finds it by its names.
        file += &format!(
            "0 {} 0 {} - 0 1 1 1 0 1 0 0 14 18 0 0 - {} -\n",
            it.id.backend, it.id.name, target.port
        );
    }
    Ok(file)
}
