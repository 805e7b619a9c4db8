//! The file system as a process saw it when it started, which is when HAProxy reads its files.

use std::fs;
use std::path::{Component, Path, PathBuf};

use sluice_sys::process::Process;

const MAX_LINKS: usize = 40;

#[derive(Clone, Debug)]
pub struct View {
    /// How to reach its root from here. `None` if that is our own.
    root: Option<PathBuf>,
    /// From its root. `None` if it cannot be told.
    working_folder: Option<PathBuf>,
}

impl View {
    /// `None` for a process in a container that we may not look into.
    pub fn of(process: &Process) -> Option<Self> {
        let has_our_mounts =
            process.shares_namespace("mnt").or((process.own_pid == process.pid).then_some(true))?;
        let (root, working_folder) = (process.root(), process.working_folder().ok());
        let Some(jail) = fs::read_link(&root).ok().filter(|root| root.parent().is_some()) else {
            return Some(View { root: (!has_our_mounts).then_some(root), working_folder });
        };
        if process.program().is_ok_and(|program| program.starts_with(&jail)) {
            let inside =
                working_folder.and_then(|it| Some(Path::new("/").join(it.strip_prefix(&jail).ok()?)));
            return Some(View { root: Some(root), working_folder: inside });
        }
        // Without a master, HAProxy enters its own `chroot` once it has read its files, and leaves its working folder.
        let above = jail.components().skip(1).fold(root, |path, _| path.join(".."));
        Some(View { root: (!has_our_mounts).then_some(above), working_folder: None })
    }

    pub fn path(&self, path: &Path) -> Option<PathBuf> {
        let path = if path.is_relative() { self.working_folder.as_ref()?.join(path) } else { path.into() };
        self.root.as_ref().map_or(Some(path.clone()), |root| under(root, &path))
    }
}

/// Follows links as a process with that root would. The kernel would lead an absolute one out to our own.
fn under(root: &Path, path: &Path) -> Option<PathBuf> {
    let (mut inside, mut rest, mut links) = (PathBuf::new(), path.to_owned(), 0);
    while let Some(part) = rest.components().next() {
        let mut after: PathBuf = rest.components().skip(1).collect();
        match part {
            Component::RootDir => inside.clear(),
            Component::ParentDir => _ = inside.pop(),
            Component::Normal(name) => match fs::read_link(root.join(&inside).join(name)) {
                Ok(_) if links == MAX_LINKS => return None,
                Ok(target) => (after, links) = (target.join(after), links + 1),
                Err(_) => inside.push(name),
            },
            _ => {}
        }
        rest = after;
    }
    Some(root.join(inside))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_link_does_not_lead_out_of_a_containers_root() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path();
        fs::create_dir(root.join("var")).unwrap();
        for (link, target) in [("var/run", "/run"), ("var/up", "../../../etc"), ("loop", "loop")] {
            symlink(target, root.join(link)).unwrap();
        }
        assert_eq!(under(root, "/var/run/m.sock".as_ref()), Some(root.join("run/m.sock")));
        assert_eq!(under(root, "/var/up/a".as_ref()), Some(root.join("etc/a")));
        assert_eq!(under(root, "/loop/a".as_ref()), None);
    }
}
