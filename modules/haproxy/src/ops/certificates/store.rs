//! One process's certificates and crt-lists.

use anyhow::{Result, bail, ensure};
use x509_cert::der::DateTime;

use super::bundle::Bundle;
use crate::ops::loaded::Processes;
use crate::reply::{self, Certificate, Listed};
use crate::{Client, Command, Fault, Success};

pub const DONE: Success = Success::Says(&["Success!"]);

#[derive(Clone, Copy)]
pub struct Store<'a> {
    pub client: &'a Client,
}

pub fn stores(processes: &Processes) -> Vec<Store<'_>> {
    processes.clients().iter().map(|client| Store { client }).collect()
}

impl Store<'_> {
    pub fn contents(&self) -> Result<reply::Store, Fault> {
        self.client.query(Command::new("show ssl cert"), reply::store)
    }

    pub fn show(&self, name: &str) -> Result<Certificate> {
        // HAProxy 2.2 does not always end this reply.
        let command = Command::new("show ssl cert").text(name)?.expecting(Success::Says(&["Filename"]));
        Ok(self.client.query(command, reply::certificate)?)
    }

    /// Whether it serves this certificate with no OCSP response, or with an older one. False if it does not tell.
    pub fn staples_older(&self, live: &Certificate, date: DateTime) -> Result<bool> {
        let Some(key) = live.response_key.as_ref().filter(|_| live.is_used) else { return Ok(false) };
        if key.is_empty() {
            return Ok(true);
        }
        let stapled =
            self.client.query(Command::new("show ssl ocsp-response").text(key)?, reply::response_date)?;
        Ok(stapled < Some(date))
    }

    pub fn lists(&self) -> Result<Vec<String>, Fault> {
        self.client.query(Command::new("show ssl crt-list"), reply::names)
    }

    pub fn list(&self, list: &str) -> Result<Vec<Listed>> {
        Ok(self.client.query(Command::new("show ssl crt-list -n").text(list)?, reply::crt_list)?)
    }

    pub fn run(&self, command: Command, success: Success) -> Result<()> {
        Ok(self.client.change(&[vec![command.expecting(success)]], |_| {})?)
    }

    /// A process has one transaction. Gives its name, and whether it contains this certificate.
    fn transaction(&self, bundle: &Bundle) -> Result<Option<(String, bool)>> {
        let Some(open) = self.contents()?.transaction else { return Ok(None) };
        let is_ours = bundle.leaf.is(&self.show(&format!("*{open}"))?);
        Ok(Some((open, is_ours)))
    }

    /// Says whether an earlier run of this change has left its transaction open.
    pub fn require_no_other_transaction(&self, name: &str, bundle: &Bundle) -> Result<bool> {
        match self.transaction(bundle)? {
            None => Ok(false),
            Some((open, true)) if open == name => Ok(true),
            Some((open, _)) => bail!(
                "HAProxy at {} has an open transaction for {open}, and allows only one. Have its owner commit it, or \
                 send `abort ssl cert {open}`",
                self.client.address()
            ),
        }
    }

    fn abort(&self, name: &str) -> Result<()> {
        self.run(Command::new("abort ssl cert").text(name)?, Success::Says(&["Transaction aborted"]))
    }

    pub fn create(&self, name: &str) -> Result<()> {
        self.run(Command::new("new ssl cert").text(name)?, Success::Says(&["New empty certificate"]))
    }

    /// The commands that fill a transaction. Fails if HAProxy's buffer would not take one.
    pub fn setting(processes: &Processes, name: &str, bundle: &Bundle) -> Result<Vec<Command>> {
        let set =
            |name: &str, payload| processes.fit(Command::new("set ssl cert").secret().text(name)?, payload);
        let extras = bundle.extras.iter().map(|(ending, payload)| set(&format!("{name}.{ending}"), payload));
        [set(name, bundle.pem.text())].into_iter().chain(extras).collect()
    }

    /// Replaces a certificate. After an error no transaction of ours is open.
    pub fn install(&self, processes: &Processes, name: &str, bundle: &Bundle) -> Result<()> {
        if self.require_no_other_transaction(name, bundle)? {
            self.abort(name)?;
        }
        let installed = self.set(processes, name, bundle).and_then(|()| {
            let staged = self.show(&format!("*{name}"))?;
            ensure!(
                bundle.is(&staged),
                "HAProxy at {} did not take the whole of {name}",
                self.client.address()
            );
            self.run(Command::new("commit ssl cert").text(name)?, DONE)
        });
        // If another transaction began just before ours, 2.6 has put our certificate into that one.
        if installed.is_err()
            && let Ok(Some((open, true))) = self.transaction(bundle)
        {
            let _ = self.abort(&open);
        }
        installed?;
        ensure!(
            bundle.is(&self.show(name)?),
            "HAProxy at {} did not keep the {name} that was just committed. Run the task again",
            self.client.address()
        );
        Ok(())
    }

    fn set(&self, processes: &Processes, name: &str, bundle: &Bundle) -> Result<()> {
        let begin = |name: &str| {
            self.run(
                Self::setting(processes, name, bundle)?.remove(0),
                Success::Says(&["Transaction created"]),
            )
        };
        let mut begun = begin(name);
        // Some releases of 2.6 strip `.crt` from the name and then do not find the certificate. Doubling it works.
        if begun.is_err() && name.ends_with(".crt") && self.contents()?.transaction.is_none() {
            begun = begin(&format!("{name}.crt")).or(begun);
        }
        let mut extras = Self::setting(processes, name, bundle)?.into_iter().skip(1);
        begun.and_then(|()| {
            extras.try_for_each(|extra| self.run(extra, Success::Says(&["Transaction updated"])))
        })
    }

    pub fn delete(&self, name: &str) -> Result<()> {
        self.run(Command::new("del ssl cert").text(name)?, Success::Says(&["Certificate '"]))
    }

    /// `rest` is its options and filters.
    pub fn enlist(&self, list: &str, name: &str, rest: &str) -> Result<()> {
        self.run(
            Command::new("add ssl crt-list").text(list)?.payload([format!("{name}{rest}").as_str()])?,
            DONE,
        )
    }

    pub fn delist(&self, list: &str, entry: &Listed) -> Result<()> {
        let command =
            Command::new("del ssl crt-list").text(list)?.text(&format!("{}:{}", entry.name, entry.line))?;
        self.run(command, Success::Says(&["Entry '"]))
    }
}
