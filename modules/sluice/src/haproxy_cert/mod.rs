//! sluice.lb.haproxy_cert: renews, adds and removes certificates without a reload.

mod options;
mod result;

use std::error::Error;

use anyhow::Result;
use sluice_haproxy::ops::certificates::{Desired, Plan};
use sluice_protocol::{Change, Module, Report, Spec};

use self::options::Options;
use crate::shared::loaded;

const SPEC: Spec = Spec {
    name: "haproxy_cert",
    summary: "Change an HAProxy certificate, CA file or CRL, live and on disk",
    doc: &[
        "Checks that the key matches, that the certificate is valid now, and that clients which verify the old one will \
         verify the new one. Then it changes every running process, reads the fingerprint back, and writes the files, \
         so that a reload changes nothing.",
        "If HAProxy refuses, the old certificate and the old file stay. The key never shows in a result, a diff or \
         a command line.",
    ],
    version_added: "1.1.0",
    notes: &[
        "The PEM must fit HAProxy's C(tune.bufsize).",
        "It refuses to work while someone else has a transaction open.",
        "The key is saved where HAProxy reads it: in the certificate's file, in C(PATH.key), or in the key file of a \
         C(crt-store), a crt-list line or C(ssl-f-use). Each file keeps its mode. A key file that another certificate \
         uses is not replaced. Keep the key in a file or a vault, since Ansible may quote a playbook.",
        "For OCSP stapling, write the new certificate's response to C(PATH.ocsp) before the task. If that file is \
         still for the old one, the task warns, and HAProxy staples nothing. From HAProxy 2.5, running the task again \
         loads a newer response. A C(PATH.issuer) that would fail a reload is refused.",
        "For an entry of a C(crt-store), O(path) is C(@store/name) or its file. For a bundle it is C(PATH.rsa) or \
         C(PATH.ecdsa), and HAProxy 2.2 needs a reload. So does a default entry with only C(!*), before 3.0.",
        "It does not remove the default certificate, a part of a bundle, or one that the configuration itself names. \
         Change the configuration and reload instead.",
        "If a renewal is killed, run it again before any reload. Until then a key file may not match its certificate, \
         and a later certificate of the same name may be served.",
        "It does not know the clients' ciphers, so it allows a change between RSA and ECDSA keys. A client that \
         resumes a TLS session may not be checked against a new CRL or CA file. Old workers keep what they had.",
        "HAProxy shows only the names in a chain, so a task without O(src) or O(content) misses a new chain of the \
         same names. Of a certificate with an Ed25519 key, it shows only the serial and the expiry.",
        "If the old certificate is self-signed or has expired, the new one's names and root are not compared with it. \
         A certificate without a chain is refused if it names a URL for its issuer, and the host does not trust that \
         issuer.",
        "A renewal keeps the file's C(DH PARAMETERS), unless it has its own.",
        "A new certificate that sorts first in a C(crt) folder would be the default after a reload, so it is refused. \
         Give it a name that sorts later. That does not apply under C(strict-sni), behind an earlier certificate on \
         the C(bind) line, if it has all the names of the old default, or if that is self-signed or has expired.",
        "It refuses to put a key into a file that has none and that everybody can read.",
        "A CA file or a CRL that HAProxy has loaded under several names changes under each.",
    ],
    makes_changes: true,
    examples: include_str!("examples.yml"),
    returns: result::RETURNS,
};

pub struct HaproxyCert(Plan);

impl Module for HaproxyCert {
    const SPEC: &'static Spec = &SPEC;
    type Options = Options;

    fn plan(options: Options, report: &mut Report) -> Result<Self> {
        let wish = options.wish()?;
        let (session, target) = options.loaded.open()?;
        let crt_list = options.crt_list.map(|name| (name, options.host_crt_list));
        let desired = Desired { target, crt_list, wish, allow_unverified: options.allow_unverified };
        let plan = Plan::new(session.as_ref(), desired)?;
        loaded::report_loaded(&plan.summary.name, plan.summary.is_loaded, report);
        plan.summary
            .notices
            .iter()
            .for_each(|notice| report.warn(result::warning(&plan.summary.name, notice)));
        Ok(HaproxyCert(plan))
    }

    fn changes(&self) -> Vec<Change> {
        result::changes(&self.0.summary)
    }

    fn predict(self, report: &mut Report) -> Result<()> {
        result::write(&self.0.summary, report);
        Ok(())
    }

    fn apply(mut self, report: &mut Report) -> Result<()> {
        let mut has_changed = false;
        let applied = self.0.apply(&mut has_changed);
        if has_changed {
            report.mark_changed();
        }
        applied.and_then(|()| self.predict(report))
    }

    fn explain(error: &(dyn Error + 'static)) -> Option<String> {
        loaded::explain(error)
    }
}
