//! keepdim's worker for `cargo xtask bench`. It takes a system and a workload.

#[cfg(feature = "gpu")]
mod gpu;
mod layers;
// A link to the example's model, since `cargo package` follows no `#[path]` out of a crate.
#[allow(dead_code, reason = "the weights are drawn, not loaded")]
mod minilm;
mod numerics;
mod onnx;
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
    #[cfg(feature = "gpu")]
    if workload.kind == "gpu" {
        let work = gpu::prepare(&mut workload);
        return protocol::serve(Some(work), |result| sample(&workload, result));
    }
    let factor = std::env::var("KEEPDIM_BENCH_SCALE").map_or(1, |text| text.parse().unwrap());
    if factor > 1 {
        workloads::scale(&mut workload, factor);
    }
    let work = workloads::prepare(&workload, factor, system == "keepdim-fused");
    protocol::serve(Some(work), |result| sample(&workload, result));
}

/// The numbers of a result that every system must agree on.
fn sample(workload: &table::Workload, result: &Tensor) -> Vec<f64> {
    let shape = result.shape().unwrap();
    if workload.is_random() {
        // The cumulative distribution, at points from -3 to 3.
        let elements = result.to_vec::<f32>().unwrap();
        let below = |bound| elements.iter().filter(|x| **x < bound).count() as f64;
        return (0..16).map(|k| below(k as f32 * 0.4 - 3.0) / elements.len() as f64).collect();
    }
    let elements =
        protocol::spread(shape.count()).map(|nth| (nth, result.nth(nth).unwrap().to_f64()));
    if workload.work == "adam" {
        // The systems take different numbers of steps, so compare the way that each weight has moved.
        let start = protocol::Numbers::default().draw(&shape);
        return elements.map(|(nth, x)| f64::from(x.total_cmp(&start[nth].into()) as i8)).collect();
    }
    elements.map(|(_, x)| x).collect()
}
