//! Netlink's framing: messages, and the attributes inside them.

use anyhow::{Context, Result, bail, ensure};

const MESSAGE_HEADER: usize = 16;
const ATTRIBUTE_HEADER: usize = 4;
const ALIGNMENT: usize = 4;
/// The other two bits of an attribute's type are hints.
const TYPE_MASK: u16 = 0x3fff;
/// Above every attribute type that we read.
const TYPES: usize = 16;

const NLMSG_ERROR: u16 = 2;
const NLMSG_DONE: u16 = 3;
const NLMSG_MIN_TYPE: u16 = 16;
const NLM_F_REQUEST: u16 = 1;

/// Builds requests, one after another.
#[derive(Default)]
pub struct Writer(pub Vec<u8>);

impl Writer {
    pub(crate) fn message(&mut self, kind: u16, flags: u16, sequence: u32, body: impl FnOnce(&mut Self)) {
        let start = self.0.len();
        self.0.extend([0; 4]);
        self.0.extend(kind.to_ne_bytes());
        self.0.extend((NLM_F_REQUEST | flags).to_ne_bytes());
        self.0.extend(sequence.to_ne_bytes());
        self.0.extend([0; 4]);
        body(self);
        let length = (self.0.len() - start) as u32;
        self.0[start..start + 4].copy_from_slice(&length.to_ne_bytes());
    }

    pub fn put(&mut self, kind: u16, value: &[u8]) {
        self.nest(kind, |writer| writer.0.extend_from_slice(value));
    }

    pub fn put_text(&mut self, kind: u16, text: &str) {
        self.nest(kind, |writer| writer.0.extend(text.bytes().chain([0])));
    }

    pub fn nest(&mut self, kind: u16, body: impl FnOnce(&mut Self)) {
        let start = self.0.len();
        self.0.extend([0; 2]);
        self.0.extend(kind.to_ne_bytes());
        body(self);
        let length = (self.0.len() - start) as u16;
        self.0[start..start + 2].copy_from_slice(&length.to_ne_bytes());
        self.0.resize(self.0.len().next_multiple_of(ALIGNMENT), 0);
    }
}

#[derive(Debug, PartialEq)]
pub enum Reply<'a> {
    /// The payload of one answer.
    Data(&'a [u8]),
    /// The end of the answers to a request, with an errno or 0.
    End(i32),
}

/// Splits the next message off a datagram. Gives its sequence number too.
pub fn next_reply<'a>(datagram: &mut &'a [u8]) -> Result<(u32, Reply<'a>)> {
    let length = u32::from_ne_bytes(field(datagram, 0)?);
    let kind = u16::from_ne_bytes(field(datagram, 4)?);
    let sequence = u32::from_ne_bytes(field(datagram, 8)?);
    let body = take(datagram, MESSAGE_HEADER, length as usize)?;
    let reply = match kind {
        NLMSG_ERROR | NLMSG_DONE => Reply::End(i32::from_ne_bytes(field(body, 0)?).wrapping_neg()),
        NLMSG_MIN_TYPE.. => Reply::Data(body),
        _ => bail!("the kernel sent a message of the unknown type {kind}"),
    };
    Ok((sequence, reply))
}

const CUT_SHORT: &str = "the kernel's reply is cut short";

/// The `N` bytes at an offset.
pub fn field<const N: usize>(bytes: &[u8], offset: usize) -> Result<[u8; N]> {
    bytes.get(offset..).and_then(<[u8]>::first_chunk).copied().context(CUT_SHORT)
}

/// Takes a record of `length` bytes and its padding, and gives what follows its header.
fn take<'a>(bytes: &mut &'a [u8], header: usize, length: usize) -> Result<&'a [u8]> {
    let body = bytes.get(header..length).context(CUT_SHORT)?;
    *bytes = bytes.get(length.next_multiple_of(ALIGNMENT)..).unwrap_or_default();
    Ok(body)
}

/// Passes on the value of each attribute in a list, where all have one type.
pub fn list(mut bytes: &[u8], visit: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
    while !bytes.is_empty() {
        let length = u16::from_ne_bytes(field(bytes, 0)?);
        visit(take(&mut bytes, ATTRIBUTE_HEADER, length.into())?)?;
    }
    Ok(())
}

/// One level of attributes, by type. Types that a newer kernel adds are passed over.
pub struct Attributes<'a>([Option<&'a [u8]>; TYPES]);

impl<'a> Attributes<'a> {
    pub fn parse(mut bytes: &'a [u8]) -> Result<Self> {
        let mut values = [None; TYPES];
        while let [length_0, length_1, kind_0, kind_1, ..] = *bytes {
            let kind = u16::from_ne_bytes([kind_0, kind_1]) & TYPE_MASK;
            let value = take(&mut bytes, ATTRIBUTE_HEADER, u16::from_ne_bytes([length_0, length_1]).into())?;
            if let Some(slot) = values.get_mut(usize::from(kind)) {
                *slot = Some(value);
            }
        }
        ensure!(bytes.is_empty(), CUT_SHORT);
        Ok(Attributes(values))
    }

    /// Those that follow the fixed part of a payload.
    pub fn after(fixed_bytes: usize, payload: &'a [u8]) -> Result<Self> {
        Self::parse(payload.get(fixed_bytes..).context(CUT_SHORT)?)
    }

    pub fn get(&self, kind: u16) -> Option<&'a [u8]> {
        *self.0.get(usize::from(kind))?
    }

    fn required(&self, kind: u16) -> Result<&'a [u8]> {
        self.get(kind).with_context(|| format!("the kernel's reply lacks attribute {kind}"))
    }

    pub fn nested(&self, kind: u16) -> Result<Self> {
        Self::parse(self.required(kind)?)
    }

    pub fn bytes<const N: usize>(&self, kind: u16) -> Result<[u8; N]> {
        field(self.required(kind)?, 0)
    }

    /// Zeros, for an attribute that older kernels lack.
    pub fn bytes_or_zero<const N: usize>(&self, kind: u16) -> Result<[u8; N]> {
        if self.get(kind).is_some() { self.bytes(kind) } else { Ok([0; N]) }
    }

    pub fn u16(&self, kind: u16) -> Result<u16> {
        self.bytes(kind).map(u16::from_ne_bytes)
    }

    pub fn u32(&self, kind: u16) -> Result<u32> {
        self.bytes(kind).map(u32::from_ne_bytes)
    }

    pub fn text(&self, kind: u16) -> Result<String> {
        let text = self.required(kind)?.split(|byte| *byte == 0).next().unwrap_or_default();
        Ok(String::from_utf8_lossy(text).into_owned())
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn messages_read_back_one_by_one(words: Vec<[u8; 8]>) {
            let mut writer = Writer::default();
            (0..).zip(&words).for_each(|(sequence, word)| writer.message(20, 0, sequence, |w| w.0.extend(word)));
            let mut rest = writer.0.as_slice();
            for (sequence, word) in (0..).zip(&words) {
                prop_assert_eq!(next_reply(&mut rest).unwrap(), (sequence, Reply::Data(word)));
            }
            prop_assert!(rest.is_empty());
        }

        #[test]
        fn odd_lengths_neither_loop_nor_overrun(bytes in vec(prop_oneof![4 => Just(0), 1 => 0..24u8], 0..80)) {
            let (mut rest, mut left) = (bytes.as_slice(), bytes.len());
            while next_reply(&mut rest).is_ok() {
                prop_assert!(rest.len() + MESSAGE_HEADER <= left);
                left = rest.len();
            }
            let value = Attributes::parse(&bytes).ok().and_then(|attributes| attributes.get(0));
            prop_assert!(value.is_none_or(|value| value.len() + ATTRIBUTE_HEADER <= bytes.len()));
        }

        #[test]
        fn an_attribute_is_found_after_others_of_any_length(others: Vec<Vec<u8>>, value: Vec<u8>) {
            let mut writer = Writer(vec![0xff; 8]);
            others.iter().for_each(|other| writer.put(1, other));
            prop_assert_eq!(Attributes::after(8, &writer.0).unwrap().get(2), None);
            writer.put(2, &value);
            prop_assert_eq!(Attributes::after(8, &writer.0).unwrap().get(2), Some(&value[..]));
        }
    }
}
