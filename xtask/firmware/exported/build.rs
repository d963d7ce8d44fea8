//! Links as the other checks do, and exports the training step of a 16-32-4 network.

fn main() {
    let target = std::env::var("TARGET").unwrap();
    if target.starts_with("riscv") {
        println!("cargo::rustc-link-arg=-Tmemory.x");
    }
    println!("cargo::rustc-link-arg=-Tlink.x");
    println!("cargo::rustc-link-arg=--icf=all");
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "training")]
    training::export().unwrap();
}

#[cfg(feature = "training")]
mod training {
    use keepdim::export::Options;
    use keepdim::prelude::*;
    use std::{env, error::Error, fs, path::PathBuf};

    type Network = (Linear, LayerNorm, Linear);

    fn step(
        (network, sgd): &mut (Network, Sgd<Network>),
        (x, classes): &(Tensor, Tensor),
    ) -> keepdim::Result<Tensor> {
        let loss = |(hidden, norm, output): &Network| {
            output.forward(&norm.forward(&hidden.forward(x)).relu()).cross_entropy(classes)
        };
        let (loss, gradients) = value_and_grad(loss, network);
        sgd.step(network, &gradients)?;
        Ok(loss)
    }

    /// The same numbers as `fill` in `src/bin/training.rs`.
    fn batch(number: usize) -> (Tensor, Tensor) {
        let x = Tensor::from_fn([8, 16], |k| ((k * k + number % 3) % 17) as f32 / 8.0 - 1.0);
        (x, Tensor::from_fn([8], |k| (k % 4) as i64))
    }

    /// Writes the module, and every tenth loss of the same steps on the host.
    pub fn export() -> Result<(), Box<dyn Error>> {
        let init = &mut Init::new(0);
        let network =
            (Linear::new(16, 32, init), LayerNorm::new(32, init), Linear::new(32, 4, init));
        let mut state = (network.clone(), Sgd::new(&network, 0.1));
        let folder = PathBuf::from(env::var("OUT_DIR")?);
        let export = Options::new().with_small_code().export_with_state(step, &state, &batch(0))?;
        fs::write(folder.join("step.rs"), export.source())?;

        let losses = (0..100).map(|number| step(&mut state, &batch(number))?.item::<f32>());
        let losses: Vec<_> =
            losses.collect::<Result<Vec<_>, _>>()?.into_iter().skip(9).step_by(10).collect();
        Ok(fs::write(folder.join("losses.rs"), format!("{losses:?}"))?)
    }
}
