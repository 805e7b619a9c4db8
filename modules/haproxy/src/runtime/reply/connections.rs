use super::{Result, number, text, unexpected};
use crate::ServerId;

/// From `show servers conn`, a server's connections that are busy, or are kept for one client.
pub fn used_connections(reply: &[u8], server: &ServerId) -> Result<u64> {
    let (text, name) = (text(reply), server.to_string());
    let header = text.lines().find_map(|line| line.strip_prefix("# "));
    let place = header.and_then(|header| header.split(' ').position(|column| column == "used_cur"));
    let row = text.lines().find(|line| line.split(' ').next() == Some(&name));
    let used = row.zip(place).and_then(|(row, place)| row.split(' ').nth(place));
    number("used_cur", used.ok_or_else(|| unexpected("show servers conn", reply))?)
}
