//! Reading a file within a limit, and the one atomic write.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::fcntl::OFlag;
use rustix::fs::{Access, AtFlags, CWD, XattrFlags, accessat, fremovexattr, fsetxattr, getxattr};

const NEW_FILE_MODE: u32 = 0o644;
const PRIVATE_MODE: u32 = 0o600;
const ACCESS_LIST: &str = "system.posix_acl_access";
const LABEL: &str = "security.selinux";
const MAX_ATTRIBUTE_BYTES: usize = 64 << 10;
const DRAFT: &str = ".sluice-draft-";
/// HAProxy 2 loads hidden files too from a folder of certificates, but none with this ending.
const DRAFT_END: &str = ".key";
/// No write takes this long, so an older draft is that of a killed task.
const DRAFT_LIFETIME: Duration = Duration::from_secs(3600);

/// Who owns a file after it is replaced.
#[derive(Clone, Copy, PartialEq)]
pub enum Owner {
    /// The old owner, since another program must be able to read it. A new file is readable by all.
    Kept,
    /// The user who writes it, since several do and none may `chown`. A new file follows the umask.
    Writer,
}

/// Where this user's tasks keep what must outlast a cache and a reboot. `None` without a home.
pub fn state_folder() -> Option<PathBuf> {
    if nix::unistd::geteuid().is_root() {
        return Some("/var/lib/sluice.lb".into());
    }
    Some(Path::new(&std::env::var_os("HOME")?).join(".local/state/sluice.lb"))
}

/// Does not block on a pipe.
pub(crate) fn open(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(path)
}

/// A regular file's content, or `None` if there is no such file.
pub fn read(path: &Path, max_bytes: usize) -> Result<Option<Vec<u8>>> {
    let file = match open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        opened => opened?,
    };
    ensure!(file.metadata()?.is_file(), "it is not a regular file");
    let mut bytes = Vec::new();
    file.take(max_bytes as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= max_bytes, "it is larger than {max_bytes} bytes");
    Ok(Some(bytes))
}

/// Replaces a file durably and all at once, keeping its mode, its ACL and its SELinux label.
pub fn replace(path: &Path, content: &[u8], owner: Owner) -> Result<()> {
    write(path, content, owner, path)
}

/// The same, with the owner and mode of another file, which must exist.
pub fn replace_like(path: &Path, content: &[u8], model: &Path) -> Result<()> {
    fs::metadata(model).with_context(|| format!("cannot take the owner and mode of {}", model.display()))?;
    write(path, content, Owner::Kept, model)
}

/// Writes a file that only this user can read.
pub fn create_private(path: &Path, content: &[u8]) -> Result<()> {
    let model = tempfile::Builder::new().prefix(DRAFT).suffix(DRAFT_END).tempfile_in(folder(path))?;
    write(path, content, Owner::Kept, model.path())
}

/// Whether [`replace`] can keep the file's owner, as far as can be told without trying.
pub fn require_replaceable(path: &Path) -> Result<()> {
    require_unmounted(path)?;
    accessat(CWD, folder(path), Access::WRITE_OK, AtFlags::EACCESS).map_err(io::Error::from)?;
    let user = nix::unistd::geteuid();
    ensure!(
        user.is_root() || fs::metadata(path).ok().is_none_or(|it| it.uid() == user.as_raw()),
        "cannot keep its owner"
    );
    Ok(())
}

fn require_unmounted(path: &Path) -> Result<()> {
    ensure!(
        !is_mount_point(path),
        "it is mounted as a single file, which cannot be replaced. Mount its folder"
    );
    Ok(())
}

fn write(path: &Path, content: &[u8], owner: Owner, model: &Path) -> Result<()> {
    require_unmounted(path)?;
    remove_abandoned_drafts(folder(path));
    let old = match fs::metadata(model) {
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        old => Some(old?),
    };
    let mode = Permissions::from_mode(old.as_ref().map_or(NEW_FILE_MODE, |old| old.mode() & 0o7777));
    let mut draft = tempfile::Builder::new()
        .prefix(DRAFT)
        .suffix(DRAFT_END)
        .permissions(Permissions::from_mode(if old.is_some() { PRIVATE_MODE } else { NEW_FILE_MODE }))
        .tempfile_in(folder(path))?;
    if let Some(old) = old.as_ref().filter(|_| owner == Owner::Kept) {
        fchown(draft.as_file(), Some(old.uid()), Some(old.gid())).context("cannot keep its owner")?;
    }
    if old.is_some() {
        copy_attribute(model, draft.as_file(), ACCESS_LIST).context("cannot keep its ACL")?;
        // Where the policy forbids this, the file has the label that the policy gives it.
        let _ = copy_attribute(model, draft.as_file(), LABEL);
    }
    if old.is_some() || owner == Owner::Kept {
        draft.as_file().set_permissions(mode)?;
    }
    draft.as_file_mut().write_all(content)?;
    draft.as_file().sync_all()?;
    draft.persist(path).map_err(|failure| failure.error)?;
    sync_folder(path)
}

fn copy_attribute(model: &Path, draft: &File, name: &str) -> io::Result<()> {
    let mut value = vec![0; MAX_ATTRIBUTE_BYTES];
    match getxattr(model, name, &mut value[..]) {
        Ok(length) => fsetxattr(draft, name, &value[..length], XattrFlags::empty())?,
        // The draft may have inherited one from its folder.
        Err(_) => fremovexattr(draft, name).unwrap_or_default(),
    }
    Ok(())
}

/// Whether something is mounted on the file. From another mount namespace, replacing it would undo the mount.
pub fn is_mount_point(path: &Path) -> bool {
    let mount = |path: &Path| {
        let file = File::options().read(true).custom_flags(OFlag::O_PATH.bits()).open(path).ok()?;
        let facts = fs::read_to_string(format!("/proc/self/fdinfo/{}", file.as_raw_fd())).ok()?;
        facts.lines().find_map(|line| line.strip_prefix("mnt_id:")).map(String::from)
    };
    mount(path).zip(mount(folder(path))).is_some_and(|(own, folders)| own != folders)
}

/// Removes a file durably, if it is there.
pub fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed.map_err(Into::into).and_then(|()| sync_folder(path)),
    }
}

fn remove_abandoned_drafts(folder: &Path) {
    let files = fs::read_dir(folder).into_iter().flatten().flatten();
    for draft in files.filter(|file| file.file_name().to_string_lossy().starts_with(DRAFT)) {
        let age = draft.metadata().and_then(|file| file.modified()).ok().and_then(|time| time.elapsed().ok());
        if age.is_some_and(|age| age > DRAFT_LIFETIME) {
            let _ = fs::remove_file(draft.path());
        }
    }
}

fn folder(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn sync_folder(path: &Path) -> Result<()> {
    Ok(File::open(folder(path))?.sync_all()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replacement_keeps_the_mode_and_never_shows_through_an_open_file() {
        let scratch = tempfile::tempdir().unwrap();
        let path = scratch.path().join("state");
        replace(&path, b"old", Owner::Kept).unwrap();
        assert_eq!(fs::metadata(&path).unwrap().mode() & 0o777, NEW_FILE_MODE);
        fs::set_permissions(&path, Permissions::from_mode(0o640)).unwrap();
        let reader = File::open(&path).unwrap();
        let abandoned = File::create(scratch.path().join(format!("{DRAFT}killed"))).unwrap();
        abandoned.set_modified(std::time::UNIX_EPOCH).unwrap();

        replace(&path, b"new", Owner::Kept).unwrap();

        assert_eq!(io::read_to_string(reader).unwrap(), "old");
        assert_eq!(fs::read(&path).unwrap(), b"new");
        assert_eq!(fs::metadata(&path).unwrap().mode() & 0o777, 0o640);
        remove(&path).unwrap();
        assert_eq!(fs::read_dir(&scratch).unwrap().count(), 0);
    }

    #[test]
    fn a_read_has_a_limit_and_takes_only_files() {
        let scratch = tempfile::tempdir().unwrap();
        let path = scratch.path().join("state");
        assert_eq!(read(&path, 3).unwrap(), None);
        fs::write(&path, "four").unwrap();
        assert_eq!(read(&path, 4).unwrap().unwrap(), b"four");
        assert!(read(&path, 3).unwrap_err().to_string().contains("larger than 3"));
        assert!(read(scratch.path(), 3).unwrap_err().to_string().contains("not a regular file"));
    }
}
