//! What HAProxy was started with. Pure.

use std::path::PathBuf;

use crate::Address;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct CommandLine {
    /// Files and folders: `-f`, and all after `--`.
    pub configuration: Vec<PathBuf>,
    /// `-S`.
    pub master_sockets: Vec<Address>,
    /// `-p`.
    pub pid_file: Option<PathBuf>,
    /// The processes that it took over from, by their own ids: `-sf` and `-st`.
    pub replaced: Vec<u32>,
    /// `-L`.
    pub local_peer: Option<String>,
    /// The other words that decide whether a configuration is valid.
    pub validating: Vec<String>,
}

impl CommandLine {
    pub fn parse(arguments: &[String]) -> Self {
        let (mut line, mut words) = (Self::default(), arguments.iter().skip(1).peekable());
        while let Some(word) = words.next() {
            match word.as_str() {
                "-f" => line.configuration.extend(words.next().map(PathBuf::from)),
                "--" => line.configuration.extend(words.by_ref().map(PathBuf::from)),
                "-p" => line.pid_file = words.next().map(PathBuf::from),
                "-S" => line.master_sockets.extend(words.next().and_then(|bind| master_socket(bind))),
                "-W" | "-Ws" => line.validating.push("-W".into()),
                "-dr" | "-dW" => line.validating.push(word.clone()),
                "-L" | "-n" | "-N" | "-m" => {
                    if word == "-L" {
                        line.local_peer = words.peek().copied().cloned();
                    }
                    line.validating.extend([word].into_iter().chain(words.next()).cloned())
                }
                "-sf" | "-st" => {
                    while let Some(pid) = words.next_if(|word| !word.starts_with('-')) {
                        line.replaced.extend(pid.parse::<u32>());
                    }
                }
                _ => {}
            }
        }
        line
    }
}

/// Options follow the address after commas.
fn master_socket(bind: &str) -> Option<Address> {
    Address::of_listener(bind.split(',').next()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_services_pass() {
        let words =
            "haproxy -sf 7 8 -L lb1 -Ws -f a.cfg -p /run/p -S /run/m,mode,600 -S 127.0.0.1:99 -S fd@3 -- b c";
        let line = CommandLine::parse(&Vec::from_iter(words.split(' ').map(String::from)));
        assert_eq!(line.configuration, ["a.cfg", "b", "c"].map(PathBuf::from));
        assert_eq!(
            Vec::from_iter(line.master_sockets.iter().map(Address::to_string)),
            ["/run/m", "tcp://127.0.0.1:99"]
        );
        assert_eq!(line.validating, ["-L", "lb1", "-W"]);
        assert_eq!((line.pid_file, line.replaced), (Some("/run/p".into()), vec![7, 8]));
    }
}
