"""The peers' worker for `cargo xtask bench`."""
