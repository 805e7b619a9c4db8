//! `$VARIABLE` and `~` in a path, as Python expands them: what is unknown stays as written.

use std::io::Read;
use std::{env, fs};

const MAX_PASSWD_BYTES: u64 = 16 << 20;

pub fn path(text: &str) -> String {
    home(&variables(text))
}

fn variables(text: &str) -> String {
    let mut pieces = text.split('$');
    let mut expanded = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (name, rest) =
            piece.strip_prefix('{').and_then(|braced| braced.split_once('}')).unwrap_or_else(|| {
                piece.split_at(
                    piece.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(piece.len()),
                )
            });
        match env::var(name) {
            Ok(value) => expanded.extend([value.as_str(), rest]),
            Err(_) => expanded.extend(["$", piece]),
        }
    }
    expanded
}

fn home(text: &str) -> String {
    let Some(tail) = text.strip_prefix('~') else { return text.to_owned() };
    let (user, rest) = tail.split_at(tail.find('/').unwrap_or(tail.len()));
    let folder = match user {
        "" => env::var("HOME").ok().or_else(own_home),
        _ => passwd_home(|fields| fields[0] == user),
    };
    match folder.map(|folder| format!("{}{rest}", folder.trim_end_matches('/'))) {
        Some(expanded) if expanded.is_empty() => "/".into(),
        Some(expanded) => expanded,
        None => text.to_owned(),
    }
}

fn own_home() -> Option<String> {
    let uid = nix::unistd::geteuid().to_string();
    passwd_home(|fields| fields[2] == uid)
}

// A static binary cannot load NSS modules, so `getpwnam` is not safe to call.
fn passwd_home(wanted: impl Fn(&[&str]) -> bool) -> Option<String> {
    let mut passwd = String::new();
    fs::File::open("/etc/passwd").ok()?.take(MAX_PASSWD_BYTES).read_to_string(&mut passwd).ok()?;
    let mut entries = passwd.lines().map(|line| line.split(':').collect::<Vec<_>>());
    entries.find(|fields| fields.len() == 7 && wanted(fields)).map(|fields| fields[5].to_owned())
}
