//! Replacing a file so that a failure, a crash or a power cut leaves the old one or the new one.

use super::Result;
use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};

/// The most links that Linux follows.
const MAX_LINKS: usize = 40;

/// Has `write` fill a temporary file beside `path`, and then gives that file its name.
pub(super) fn replace(
    path: &Path,
    write: impl FnOnce(&mut BufWriter<&File>) -> Result<()>,
) -> Result<()> {
    let path = follow_links(path);
    let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    let permissions = old_permissions(&path)?;
    let temporary = tempfile::Builder::new().prefix(".keepdim-").suffix(".tmp").make_in(
        folder,
        // Unlike the crate's own files, this has the permissions of any other new file.
        |path| File::create_new(path),
    )?;
    if let Some(permissions) = permissions
        && permissions != temporary.as_file().metadata()?.permissions()
    {
        temporary.as_file().set_permissions(permissions)?;
    }
    let mut out = BufWriter::new(temporary.as_file());
    write(&mut out)?;
    out.into_inner().map_err(io::Error::from)?.sync_all()?;
    temporary.persist(&path).map_err(io::Error::from)?;
    // The file is in place by now, and not every system can flush a folder.
    let _ = File::open(folder).and_then(|folder| folder.sync_all());
    Ok(())
}

/// As [`replace`], with these `bytes`. An error names the file.
#[cfg(feature = "export")]
pub(crate) fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    replace(path, |out| Ok(io::Write::write_all(out, bytes)?)).map_err(|error| error.in_file(path))
}

/// Where a plain write to `path` would land, even if nothing is there yet.
fn follow_links(path: &Path) -> PathBuf {
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        let Ok(target) = fs::read_link(&path) else { break };
        path.pop();
        path.push(target);
    }
    path
}

/// The permissions of the file at `path`, if there is one. A rename would replace even what a plain
/// write must not, so that is refused here.
fn old_permissions(path: &Path) -> io::Result<Option<Permissions>> {
    match fs::metadata(path) {
        Ok(old) if !old.is_file() => Err(not_a_file()),
        Ok(old) if old.permissions().readonly() => {
            Err(io::Error::new(io::ErrorKind::PermissionDenied, "the file is read-only"))
        }
        Ok(old) => Ok(Some(old.permissions())),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

pub(super) fn not_a_file() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, "it is a folder, a pipe or a device, not a file")
}
