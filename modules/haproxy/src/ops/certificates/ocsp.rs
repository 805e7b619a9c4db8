//! The little of an OCSP response (RFC 6960) that tells whether HAProxy would staple it.

use std::time::SystemTime;

use x509_cert::der::asn1::{AnyRef, GeneralizedTime};
use x509_cert::der::{DateTime, Decode, Tag, Tagged};

/// The tag of the status `unknown`, which HAProxy does not staple.
const UNKNOWN: u32 = 2;

/// Its `thisUpdate`, if it gives the status of one certificate and is valid now.
pub fn current_since(response: &[u8], now: SystemTime) -> Option<DateTime> {
    let [_status, bytes] = parts(response)?[..] else { return None };
    let [_kind, basic] = parts(bytes.value())?[..] else { return None };
    let data = fields(*parts(basic.value())?.first()?)?;
    let [single] = fields(data.into_iter().find(|it| it.tag() == Tag::Sequence)?)?[..] else { return None };
    let [_id, status, since, until, ..] = fields(single)?[..] else { return None };
    let (since, until) =
        (since.decode_as::<GeneralizedTime>().ok()?, GeneralizedTime::from_der(until.value()).ok()?);
    let is_current = (since.to_system_time()..until.to_system_time()).contains(&now);
    (is_current && status.tag().number().value() != UNKNOWN).then(|| since.to_date_time())
}

fn parts(sequence: &[u8]) -> Option<Vec<AnyRef<'_>>> {
    Vec::from_der(sequence).ok()
}

fn fields(sequence: AnyRef<'_>) -> Option<Vec<AnyRef<'_>>> {
    sequence.decode_as().ok()
}
