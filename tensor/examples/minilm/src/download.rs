//! Fetches the model from the Hugging Face Hub, once.

use crate::{Result, TOKENIZER, WEIGHTS};
use std::path::{Path, PathBuf};
use std::{env, fs, io, sync::Arc, time::Duration};
use ureq::tls::{RootCerts, TlsConfig};

const MODEL: &str = "sentence-transformers/all-MiniLM-L6-v2";
/// The commit of its repository from which `reference.safetensors` was made.
const REVISION: &str = "1110a243fdf4706b3f48f1d95db1a4f5529b4d41";

/// The folder, under this package's `target`, that holds the weights and the tokenizer.
pub fn folder() -> Result<PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("target").join(MODEL).join(REVISION);
    let hub = env::var("HF_ENDPOINT").unwrap_or_else(|_| "https://huggingface.co".into());
    for name in [TOKENIZER, WEIGHTS].into_iter().filter(|name| !folder.join(name).exists()) {
        let url = format!("{}/{MODEL}/resolve/{REVISION}/{name}", hub.trim_end_matches('/'));
        eprintln!("downloading {url}");
        fetch(&url, &folder, name).map_err(|error| {
            format!("{url}: {error}; `--model FOLDER` uses a copy that you already have")
        })?;
    }
    Ok(folder)
}

fn fetch(url: &str, folder: &Path, name: &str) -> Result<()> {
    #[allow(deprecated, reason = "it lacks post-quantum ciphers, and the files are public")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(provider)
        .build();
    let agent = ureq::config::Config::builder()
        .tls_config(tls)
        .timeout_connect(Some(Duration::from_secs(30)))
        .timeout_global(Some(Duration::from_secs(1800)))
        .build()
        .new_agent();
    let mut body = agent.get(url).call()?.into_body().into_reader();
    // A download that breaks off must not pass for the file on the next run.
    fs::create_dir_all(folder)?;
    let mut partial = tempfile::NamedTempFile::new_in(folder)?;
    io::copy(&mut body, &mut partial)?;
    partial.persist(folder.join(name))?;
    Ok(())
}
