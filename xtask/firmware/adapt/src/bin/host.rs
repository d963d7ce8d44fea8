//! Trains the model, writes it for the board, and tries the adaptation before the board does.

use adapt::digits::{self, Digit};
use adapt::{Network, adapt};
use keepdim::arena::{Arena, OnlyF32, Tables, Training};
use keepdim::nn::generic::Init;
use keepdim::optim::{Adam, Optimizer};
use keepdim::{Device, Dyn, Rng, grad, state};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (device, mut rng) = (Device::<Dyn>::default(), Rng::new(1));
    let mut network = Network::new(&mut Init::new(0));
    let mut adam = Adam::new(&network, 3e-3);
    for _ in 0..1500 {
        let batch = [(); 32].map(|()| Digit::sample(&mut rng));
        let (images, labels) =
            (digits::images(&device, &batch, 0), digits::labels(&device, &batch));
        let gradients = grad(|network| network.forward(&images).cross_entropy(&labels), &network);
        adam.step(&mut network, &gradients)?;
    }

    // State must be aligned to 8 bytes to be borrowed.
    let mut bytes = vec![0; state::bytes(&[&network])? + 7];
    let start = bytes.as_ptr().align_offset(8);
    let len = state::save(&[&network], &mut bytes[start..])?;
    let saved = &bytes[start..][..len];
    let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("target");
    std::fs::create_dir_all(&folder)?;
    std::fs::write(folder.join("model.state"), saved)?;

    adapt(&mut network, &device, |event| println!("{event}"))?;

    // The same steps in a roomy arena tell how large the board's must be.
    let (mut memory, mut tables) = (vec![0; 1 << 20], Tables::<_, 200, 200>::new());
    let arena = Arena::<Training, OnlyF32>::new(&mut memory, &mut tables);
    let mut network = Network::new(&mut Init::blank(arena.device()));
    arena.borrow_state(&mut [&mut network], saved)?;
    adapt(&mut network, &arena.device(), |_| {})?;
    println!("peak: {:?}", arena.peak());
    Ok(())
}
