use super::{Result, text, unexpected};
use crate::Name;

/// From `show table`, the keys of the clients that stick to this server.
///
/// An entry that has outlived a reload may have another server's number, so its name decides where it has one.
/// `None` for binary keys, which no command takes.
pub fn sticky_keys(reply: &[u8], server: &Name) -> Result<Option<Vec<String>>> {
    let text = text(reply);
    let mut rows = text.strip_prefix("# table: ").ok_or_else(|| unexpected("show table", reply))?.lines();
    if rows.next().is_some_and(|header| header.contains(", type: binary,")) {
        return Ok(None);
    }
    let mut keys = Vec::new();
    for row in rows {
        let parts = row.split_once(" key=").and_then(|(_, rest)| rest.split_once(" use="));
        let (key, data) = parts.ok_or_else(|| unexpected("show table", row.as_bytes()))?;
        let name =
            data.split(' ').find_map(|it| it.strip_prefix("server_key=").or(it.strip_prefix("server_name=")));
        // With `srvkey addr` the name is an address.
        if name.is_none_or(|name| name == "-" || name == server.as_str() || name.contains(':')) {
            keys.push(key.replace("\\ ", " ").replace("\\=", "=").replace("\\\\", "\\"));
        }
    }
    Ok(Some(keys))
}
