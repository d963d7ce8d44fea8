//! Links the board's program with `memory.x`.

fn main() {
    if std::env::var("CARGO_CFG_TARGET_OS").as_deref() == Ok("none") {
        println!("cargo::rustc-link-search={}", env!("CARGO_MANIFEST_DIR"));
        println!("cargo::rustc-link-arg-bin=board=-Tlink.x");
    }
    println!("cargo::rerun-if-changed=memory.x");
}
