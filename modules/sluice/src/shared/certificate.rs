//! A certificate in a result.

use std::time::SystemTime;

use serde::Serialize;
use sluice_haproxy::reply::Certificate;
use sluice_protocol::Returned;
use sluice_protocol::Shape::{Int, List, Str};

const DAY_SECONDS: i64 = 86_400;

#[rustfmt::skip]
pub const KEYS: &[Returned] = &[
    Returned::new("path", Str, "HAProxy's name for it."),
    Returned::new("names", List(&Str), "The DNS names that it is good for."),
    Returned::new("serial", Str, "Its serial number, in hexadecimal."),
    Returned::new("fingerprint", Str, "Its SHA-1, in hexadecimal. Null where HAProxy hides it, as for an Ed25519 key."),
    Returned::new("expires", Str, "Such as V(2027-03-01T12:00:00Z)."),
    Returned::new("days_left", Int, "Whole days until then; negative once it has expired."),
    Returned::new("chain_length", Int, "How many further certificates are sent with it. Null where HAProxy hides the chain."),
];

#[derive(Serialize)]
pub struct Shown<'a> {
    path: &'a str,
    names: &'a [String],
    serial: &'a str,
    fingerprint: Option<&'a str>,
    expires: Option<String>,
    days_left: Option<i64>,
    chain_length: Option<usize>,
}

impl<'a> Shown<'a> {
    pub fn new(path: &'a str, it: &'a Certificate) -> Self {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() as i64;
        Shown {
            path,
            names: &it.names,
            serial: &it.serial,
            fingerprint: it.is_shown_whole().then_some(&it.fingerprint),
            expires: it.expires.map(|time| time.to_string()),
            days_left: it
                .expires
                .map(|time| (time.unix_duration().as_secs() as i64 - now).div_euclid(DAY_SECONDS)),
            chain_length: it.is_shown_whole().then_some(it.chain.len()),
        }
    }
}
