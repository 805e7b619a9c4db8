//! `show ssl cert`, `show ssl crt-list`, `show ssl ca-file` and `show ssl crl-file`.

use x509_cert::der::DateTime;

use super::{Result, number, text, unexpected};

const MONTHS: [&str; 12] =
    ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];

/// The certificates of a process, or its CA files, or its CRL files.
#[derive(Debug, Default)]
pub struct Store {
    pub names: Vec<String>,
    /// HAProxy 2.2 loads `NAME.rsa` and `NAME.ecdsa` as one, and shows nothing of it.
    pub bundles: Vec<String>,
    /// The one whose change has been begun and not committed.
    pub transaction: Option<String>,
}

pub fn store(reply: &[u8]) -> Result<Store> {
    if !reply.is_empty() && !reply.starts_with(b"# ") {
        return Err(unexpected("show ssl cert", reply));
    }
    let (text, mut store) = (text(reply), Store::default());
    let mut lines = text.lines().map(|row| match row.strip_suffix(" certificate(s)") {
        Some(counted) => counted.rsplit_once(" - ").map_or(row, |(name, _)| name),
        None => row,
    });
    while let Some(line) = lines.next() {
        match line {
            "# transaction" => store.transaction = lines.next().and_then(|it| it.get(1..)).map(Into::into),
            "# filename" => {}
            row => match row.split_once(": ").filter(|(name, parts)| parts.starts_with(name)) {
                Some((name, _)) => store.bundles.push(name.into()),
                None => store.names.push(row.into()),
            },
        }
    }
    Ok(store)
}

#[derive(Clone, Debug, Default)]
pub struct Certificate {
    pub is_used: bool,
    pub serial: String,
    /// SHA-1 of the leaf, in upper-case hexadecimal.
    pub fingerprint: String,
    pub subject: String,
    pub issuer: String,
    /// Those that it is served for.
    pub names: Vec<String>,
    pub is_rsa: bool,
    pub expires: Option<DateTime>,
    /// The subject and the issuer of each further certificate.
    pub chain: Vec<[String; 2]>,
    /// The chain comes from `issuers-chain-path`.
    pub borrows_chain: bool,
    /// The file of its key, if a line of the configuration or of a crt-list names one. HAProxy tells from 3.2.
    pub named_key: Option<String>,
    /// What its OCSP response is filed under, or empty. HAProxy tells from 2.5.
    pub response_key: Option<String>,
}

impl Certificate {
    /// A store that contains nothing yet.
    pub fn is_empty(&self) -> bool {
        self.serial.is_empty()
    }

    /// At a key that it has no name for, such as Ed25519, HAProxy stops before the fingerprint and the chain.
    pub fn is_shown_whole(&self) -> bool {
        !self.fingerprint.is_empty()
    }
}

fn fields<'a>(text: &'a str, key: &'a str) -> impl Iterator<Item = &'a str> {
    text.lines().filter_map(move |line| line.trim_start().strip_prefix(key)?.strip_prefix(": "))
}

/// The reply about one file, in a part for each thing that it contains.
fn parts<T>(command: &str, reply: &[u8], parse: fn(&str) -> T) -> Result<Vec<T>> {
    let text = text(reply);
    fields(&text, "Status").next().ok_or_else(|| unexpected(command, reply))?;
    Ok(text.split("\nCertificate ").skip(1).map(parse).collect())
}

pub fn authorities(reply: &[u8]) -> Result<Vec<Certificate>> {
    parts("show ssl ca-file", reply, described)
}

/// What HAProxy shows of a CRL.
#[derive(Clone, Debug)]
pub struct Crl {
    pub issuer: String,
    pub issued: Option<DateTime>,
    pub expires: Option<DateTime>,
    pub revoked: Vec<String>,
}

pub fn crls(reply: &[u8]) -> Result<Vec<Crl>> {
    parts("show ssl crl-file", reply, |text| Crl {
        issuer: fields(text, "Issuer").take(1).collect(),
        issued: fields(text, "Last Update").find_map(date),
        expires: fields(text, "Next Update").find_map(date),
        revoked: fields(text, "Serial Number").map(String::from).collect(),
    })
}

/// The date of the response that `show ssl ocsp-response KEY` prints, if there is one.
pub fn response_date(reply: &[u8]) -> Result<Option<DateTime>> {
    Ok(fields(&text(reply), "This Update").find_map(date))
}

pub fn certificate(reply: &[u8]) -> Result<Certificate> {
    let text = text(reply);
    fields(&text, "Status").next().ok_or_else(|| unexpected("show ssl cert", reply))?;
    Ok(described(&text))
}

fn described(text: &str) -> Certificate {
    let all = |key| fields(text, key);
    let field = |key| all(key).next().unwrap_or_default();
    let alternatives = field("Subject Alternative Name").split(", ").filter_map(|it| it.strip_prefix("DNS:"));
    let mut names = Vec::from_iter(alternatives.map(String::from));
    if names.is_empty() {
        names.extend(field("Subject").split('/').find_map(|part| part.strip_prefix("CN=")).map(String::from));
    }
    let (own, key) = (field("Crt filename"), field("Key filename"));
    let is_found_unasked = |stem| [own, own.trim_end_matches(".crt")].contains(&stem);
    let is_named = !key.is_empty() && key != own && !key.strip_suffix(".key").is_some_and(is_found_unasked);
    Certificate {
        named_key: is_named.then(|| key.into()),
        response_key: all("OCSP Response Key").next().map(String::from),
        is_used: field("Status") == "Used",
        serial: field("Serial").into(),
        fingerprint: field("SHA1 FingerPrint").into(),
        subject: field("Subject").into(),
        issuer: field("Issuer").into(),
        names,
        is_rsa: field("Algorithm").starts_with("RSA"),
        expires: date(field("notAfter")),
        chain: all("Chain Subject").zip(all("Chain Issuer")).map(|(a, b)| [a.into(), b.into()]).collect(),
        borrows_chain: !field("Chain Filename").is_empty(),
    }
}

/// As `Jan  5 19:53:05 2027 GMT`.
fn date(text: &str) -> Option<DateTime> {
    let mut words = text.split([' ', ':']).filter(|word| !word.is_empty());
    let month = words.next().and_then(|word| MONTHS.iter().position(|month| *month == word))? as u8 + 1;
    let mut small = || words.next()?.parse::<u8>().ok();
    let (day, hour, minute, second) = (small()?, small()?, small()?, small()?);
    DateTime::new(words.next()?.parse().ok()?, month, day, hour, minute, second).ok()
}

/// A name on each line, as from `show ssl crt-list` alone. A folder of certificates counts as a list.
pub fn names(reply: &[u8]) -> Result<Vec<String>> {
    Ok(text(reply).lines().map(String::from).collect())
}

/// An entry of a crt-list.
#[derive(Clone, Debug, PartialEq)]
pub struct Listed {
    pub name: String,
    pub line: u32,
    /// Its options and filters, with the space before them.
    pub rest: String,
}

impl Listed {
    /// One that has no line yet.
    pub fn new(name: &str, rest: &str) -> Self {
        Listed { name: name.into(), line: 0, rest: rest.into() }
    }

    pub fn is_in_folder(&self) -> bool {
        self.line == 0
    }
}

/// `show ssl crt-list -n`.
pub fn crt_list(reply: &[u8]) -> Result<Vec<Listed>> {
    let text = text(reply).replace('\0', "");
    let rows = text.strip_prefix("# ").ok_or_else(|| unexpected("show ssl crt-list", reply))?;
    let entry = |row: &str| {
        // A file in a folder may have spaces in its name, and has nothing after its line.
        let numbered = |(colon, _)| {
            let after = &row[colon + 1..];
            let (digits, rest) = after.split_at(after.find(' ').unwrap_or(after.len()));
            Some(Listed { name: row[..colon].into(), line: number("line", digits).ok()?, rest: rest.into() })
        };
        row.match_indices(':')
            .find_map(numbered)
            .ok_or_else(|| unexpected("show ssl crt-list", row.as_bytes()))
    };
    rows.lines().skip(1).map(entry).collect()
}
