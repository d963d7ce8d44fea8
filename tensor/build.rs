//! The `keepdim` command builds firmware wherever it is installed, so it carries the source of the crates that a module needs.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    if env::var_os("CARGO_FEATURE_CLI").is_none() {
        return Ok(());
    }
    let read = |name| env::var(name).map_err(io::Error::other);
    let (own, version, mut rows) =
        (read("CARGO_MANIFEST_DIR")?, read("CARGO_PKG_VERSION")?, Vec::new());
    for name in ["shape", "kernels"] {
        // Cargo keeps a crate's dependencies beside it: in a checkout, from a registry, and when they are vendored.
        let names = [name.into(), format!("keepdim-{name}-{version}"), format!("keepdim-{name}")];
        let mut folders = names.iter().map(|name| Path::new(&own).with_file_name(name));
        let Some(folder) = folders.find(|folder| folder.join("src/lib.rs").exists()) else {
            println!(
                "cargo::warning=keepdim-{name} is not beside keepdim, so the command cannot build firmware"
            );
            rows.clear();
            break;
        };
        for part in
            ["README.md", "build.rs", "src"].into_iter().filter(|it| folder.join(it).exists())
        {
            println!("cargo::rerun-if-changed={}", folder.join(part).display());
            list(&folder.join(part), format!("{name}/{part}"), &mut rows)?;
        }
    }
    rows.sort();
    fs::write(PathBuf::from(read("OUT_DIR")?).join("sources.rs"), format!("&[{}]", rows.concat()))
}

/// Adds the `name` and the text of each file at or under `path`.
fn list(path: &Path, name: String, rows: &mut Vec<String>) -> io::Result<()> {
    if path.is_dir() {
        for entry in fs::read_dir(path)? {
            let entry = entry?;
            list(&entry.path(), format!("{name}/{}", entry.file_name().display()), rows)?;
        }
    } else if name.ends_with(".rs") || name.ends_with(".md") {
        rows.push(format!("({name:?}, include_str!({path:?})),\n"));
    }
    Ok(())
}
