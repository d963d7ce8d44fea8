//! Firmware takes retrained weights, and refuses bad ones with the old still in use.

use crate::board::CORTEX_M4;
use crate::model::{Firmware, Job};
use anyhow::{Context, Result, ensure};
use keepdim::export::{Export, Options};
use keepdim::prelude::*;
use keepdim::quantize::Quantizer;
use keepdim::tflite::Model;

/// The bytes of each of the two places in which the firmware keeps a file.
const SLOT: usize = 4096;
const SAMPLE: usize = 2 * 12;

/// Each run is offered a file, and then computes real scores from real readings with the weights that it has. `offer` is
/// where in a free slot the file is put, and its length. `status` is 0, or 1 more than the error's number.
const UPDATER: &str = "
static mut SLOTS: [[u64; SLOT / 8]; 2] = [[0; SLOT / 8]; 2];
pub struct Model { inner: inner::Model, weights: Option<inner::Weights<'static>>, free: usize, ends: Ends }
pub struct Ends { pub file: [u8; SLOT], pub offer: [u32; 2], pub readings: [f32; 24], status: [u32; 1], scores: [f32; 3] }
pub struct Inputs<'a> { pub file: &'a mut [u8], pub offer: &'a mut [u32], pub readings: &'a mut [f32] }
pub struct Outputs<'a> { pub status: &'a [u32], pub scores: &'a [f32] }
impl Model {
    pub const fn new() -> Self {
        let ends = Ends { file: [0; SLOT], offer: [0; 2], readings: [0.0; 24], status: [0], scores: [0.0; 3] };
        Self { inner: inner::Model::new(), weights: None, free: 0, ends }
    }
    pub fn inputs(&mut self) -> Inputs<'_> {
        Inputs { file: &mut self.ends.file, offer: &mut self.ends.offer, readings: &mut self.ends.readings }
    }
    pub fn run(&mut self) -> Result<Outputs<'_>, ()> {
        // SAFETY: the weights in use are in the other slot.
        let slot = bytemuck::cast_slice_mut(unsafe { &mut *(&raw mut SLOTS[self.free]) });
        let [start, len] = self.ends.offer.map(|it| it as usize);
        slot[start..][..len].copy_from_slice(&self.ends.file[..len]);
        self.ends.status = [match inner::Weights::open(&slot[start..][..len]) {
            Ok(weights) => {
                (self.weights, self.free) = (Some(weights), 1 - self.free);
                0
            }
            Err(error) => error as u32 + 1,
        }];
        let weights = &self.weights.ok_or(())?;
        self.inner.inputs().quantize_input(weights, &self.ends.readings);
        self.ends.scores = self.inner.run(weights).map_err(drop)?.dequantize_output(weights);
        Ok(Outputs { status: &self.ends.status, scores: &self.ends.scores })
    }
}
";

/// A network as one run of training might leave it. Its inputs' range goes by `seed` too.
fn trained(seed: u64, filters: usize) -> Result<(Model, Export)> {
    let init = &mut Init::new(seed);
    let (kernel, last) = (init.normal([filters, 2, 3], 0.5), Linear::new(filters, 3, init));
    let network = |x: &Tensor| {
        let hidden = x.conv1d(&kernel, Window::new().with_padding([(2, 0)]), 1).gelu();
        Ok(last.forward(&hidden.mean(2)).softmax(1))
    };
    let samples = init.normal([40, 2, 12], 1.0 + seed as f64) + seed as f64;
    let model = Quantizer::new(network, &samples.slice(..1, 0))?
        .with_min_snr(0.0)
        .calibrate(&[samples])?
        .model()?;
    let export = model.export_with(&Options::new().with_weights_file())?;
    Ok((model, export))
}

pub fn check() -> Result<()> {
    use keepdim_kernels::weights::Error::*;
    let [old, new, other] = [trained(0, 8)?, trained(1, 8)?, trained(0, 4)?];
    ensure!(old.1.source() == new.1.source(), "training changed the module");
    let file =
        |export: &Export| export.weights_file().map(<[u8]>::to_vec).context("there is no file");
    let changed = |at: usize| {
        let mut bytes = file(&new.1)?;
        bytes[at] ^= 2;
        anyhow::Ok(bytes)
    };
    let len = file(&new.1)?.len();
    // The file, where it is put, why it is refused, and the model whose results must follow.
    let offers = [
        (file(&old.1)?, 0, None, &old),
        (file(&new.1)?, 4, Some(Misaligned), &old),
        (vec![0xff; len], 0, Some(NotWeights), &old),
        (changed(8)?, 0, Some(Version), &old),
        (Vec::new(), 0, Some(Truncated), &old),
        (file(&new.1)?[..20].into(), 0, Some(Truncated), &old),
        (file(&new.1)?[..len - 1].into(), 0, Some(Truncated), &old),
        (changed(12)?, 0, Some(Damaged), &old),
        (changed(24)?, 0, Some(Damaged), &old),
        (changed(len - 1)?, 0, Some(Damaged), &old),
        (file(&other.1)?, 0, Some(OtherModel), &old),
        ([file(&new.1)?, vec![0xff; 5]].concat(), 8, None, &new),
        (changed(40)?, 0, Some(Damaged), &new),
        (file(&old.1)?, 0, None, &old),
    ];
    let (readings, mut bytes) =
        (Tensor::from_fn([1, 2, 12], |k| (k * k % SAMPLE) as f32 / 8.0 - 1.0), Vec::new());
    for (file, start, ..) in &offers {
        bytes.extend(file.iter().copied().chain(std::iter::repeat(0)).take(SLOT));
        bytes.extend([*start, file.len() as u32].map(u32::to_le_bytes).as_flattened());
        bytes.extend(readings.to_vec::<f32>()?.into_iter().flat_map(f32::to_le_bytes));
    }
    let source =
        format!("mod inner {{\n{}}}\nconst SLOT: usize = {SLOT};{UPDATER}", old.1.source());
    let (inputs, outputs) =
        (["file", "offer", "readings"].map(String::from), ["status", "scores"].map(String::from));
    let (inputs, outputs, samples) = (inputs.into(), outputs.into(), offers.len());
    let jobs = [Job { source, inputs, outputs, samples, bytes, ..Job::of(&old.1, 0, Vec::new()) }];
    let found = Firmware::write(&jobs)?.run(CORTEX_M4, "release")?.0.remove(0).bytes;

    let scores = |(model, _): &(Model, Export)| {
        model.outputs()[0]
            .dequantize(&model.forward(&model.inputs()[0].quantize(&readings)))
            .to_vec::<f32>()
    };
    ensure!(
        scores(&old)? != scores(&new)? && found.len() == 16 * offers.len(),
        "the test shows nothing"
    );
    for (number, ((.., refusal, model), found)) in offers.iter().zip(found.chunks(16)).enumerate() {
        let status = refusal.map_or(0, |error| error as u32 + 1).to_le_bytes();
        let expected = [status].into_iter().chain(scores(model)?.into_iter().map(f32::to_le_bytes));
        ensure!(expected.flatten().eq(found.iter().copied()), "offer {number} gave {found:?}");
    }
    Ok(())
}
