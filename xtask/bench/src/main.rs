//! keepdim's worker for `cargo xtask bench`. It takes a system and a workload.

// A link to the example's model, since `cargo package` follows no `#[path]` out of a crate.
#[allow(dead_code, reason = "the weights are drawn, not loaded")]
mod minilm;
mod numerics;
mod peak;
mod protocol;
mod table;
mod workloads;

use keepdim::{Level, Tensor};

fn main() {
    if let Ok(name) = std::env::var("KEEPDIM_BENCH_LEVEL") {
        let level =
            Level::available().find(|level| format!("{level:?}").eq_ignore_ascii_case(&name));
        level.expect("this processor has the level").force().unwrap();
    }
    let (system, mut workload) = (std::env::args().nth(1).unwrap(), table::Workload::asked());
    if system == "peak" {
        return protocol::serve(peak::work(&workload), |_: &()| Vec::new());
    }
    let factor = std::env::var("KEEPDIM_BENCH_SCALE").map_or(1, |text| text.parse().unwrap());
    workloads::scale(&mut workload, factor);
    let sample = |result: &Tensor| {
        let count = result.shape().unwrap().count();
        protocol::spread(count).map(|nth| result.nth(nth).unwrap().to_f64()).collect()
    };
    protocol::serve(Some(workloads::prepare(&workload, factor, system == "keepdim-fused")), sample);
}
