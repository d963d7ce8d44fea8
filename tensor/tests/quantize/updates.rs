//! A retrained model gives the same module, if that reads its weights from a file.

use super::*;
use keepdim::export::{Export, Options};

fn fingerprint(export: &Export) -> Option<&[u8]> {
    export.weights_file()?.get(24..32)
}

/// The first weights have biases that are all 0, and so equal, and two layers that are alike.
fn network(seed: u64, x: &Tensor) -> Tensor {
    let (bias, window) =
        (|k| normal(&[4, 1, 1], k) * seed as f64, Window::new().with_padding([1, 1]));
    let [first, second] = [1, 1 + seed].map(|k| normal(&[4, 4, 3, 3], k + seed) / 6);
    let hidden =
        (x.conv2d(&first, window, 1) + bias(2)).tanh().pad(&[(0, 0), (0, 0), (1, 0), (0, 0)], 0);
    let hidden = (hidden.conv2d(&second, window, 1) + bias(3)).relu().mean(2).permute([2, 0, 1]);
    GruCell::new(4, 5, &mut Init::new(seed)).forward_sequence(&hidden, None).1
}

#[test]
fn the_module_does_not_depend_on_what_was_learnt() -> Result {
    let (x, options) = (normal(&[16, 4, 5, 6], 0), Options::new().with_weights_file());
    let in_floats = |seed| Ok(options.export(|x| Ok(network(seed, x)), &x.slice(..1, 0))?);
    let in_integers = |seed| -> Result<Export> {
        let quantizer = quantizer(|x| network(seed, x), &x)?.with_min_snr(0.0);
        Ok(quantizer.calibrate(&[&x * (1.0 + seed as f64)])?.export_with(&options)?)
    };
    for export in [&in_floats as &dyn Fn(u64) -> Result<Export>, &in_integers] {
        let (old, new) = (export(0)?, export(1)?);
        assert_eq!(old.source(), new.source());
        assert!(old.weights_file() != new.weights_file() && fingerprint(&old) == fingerprint(&new));
    }
    assert_ne!(fingerprint(&in_floats(1)?), fingerprint(&in_integers(1)?));
    Ok(())
}

#[test]
fn how_a_module_is_called_is_no_part_of_its_fingerprint() -> Result {
    let (x, options) = (normal(&[1, 4, 5, 6], 0), Options::new().with_weights_file());
    let export = |options: Options| options.export(|x| Ok(network(1, x)), &x);
    let fitted = options.clone().with_hook().with_arena_section(".a").with_weights_section(".b");
    assert_eq!(export(fitted)?.weights_file(), export(options.clone())?.weights_file());
    assert_ne!(
        fingerprint(&export(options.clone().with_small_code())?),
        fingerprint(&export(options)?)
    );
    Ok(())
}

#[test]
fn steps_that_share_weights_store_them_once() -> Result {
    let cell = GruCell::new(8, 64, &mut Init::new(0));
    let x = normal(&[8, 20, 8], 0);
    let model = calibrated(|x| cell.forward_sequence(&x.transpose(0, 1), None).1, &x)?.model()?;
    let in_file = model.export_with(&Options::new().with_weights_file())?.constant_bytes();
    assert!(in_file < 2 * model.export()?.constant_bytes(), "{in_file}");
    Ok(())
}
