//! Leaves the unwinding tables out of the release binary. It never unwinds, and they are a tenth of each upload.

use std::path::PathBuf;
use std::{env, fs, io};

/// The C runtime's own entries stay, since its start-up code refers to them.
const SCRIPT: &str =
    "SECTIONS { /DISCARD/ : { EXCLUDE_FILE(*crtbegin*.o *crtend*.o) *(.eh_frame) } } INSERT AFTER .text;";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    if let (Ok("release"), Some(folder)) = (env::var("PROFILE").as_deref(), env::var_os("OUT_DIR")) {
        let script = PathBuf::from(folder).join("no-unwinding.ld");
        fs::write(&script, SCRIPT)?;
        println!("cargo::rustc-link-arg-bins=-T{}", script.display());
    }
    Ok(())
}
