use crate::support::{assert_refused, contents, sample, values};
use keepdim::files::ErrorKind::{self, Io, TooLarge, Unsupported};
use keepdim::files::prelude::*;
use keepdim::files::{Reader, Result};
use keepdim::prelude::*;
use std::{fs, io};
use tempfile::tempdir;

#[test]
fn files_are_byte_for_byte_what_numpy_writes() -> Result<()> {
    let folder = tempdir()?;
    let path = folder.path().join("x.npy");
    for name in ["plain.npy", "scalar.npy", "empty.npy", "mask.npy", "pixels.npy"] {
        let original = sample("common").join(name);
        Tensor::load(&original)?.save(&path)?;
        assert_eq!(fs::read(&path)?, fs::read(original)?, "{name}");
    }
    Ok(())
}

#[test]
fn a_view_is_saved_in_its_logical_order() -> Result<()> {
    let (folder, x) = (tempdir()?, Tensor::arange(0..8, 1, I32).reshape([2, 2, 2]));
    for (view, expected) in [
        (x.permute([1, 2, 0]), &[0, 4, 1, 5, 2, 6, 3, 7][..]),
        (x.flip(0).slice(1.., 2), &[5, 7, 1, 3]),
        (Tensor::new([[1], [2]]).broadcast_to([2, 3]), &[1, 1, 1, 2, 2, 2]),
    ] {
        for name in ["x.NPY", "x.Npz", "x.SafeTensors"] {
            view.save(folder.path().join(name))?;
            let found = Tensor::load(folder.path().join(name))?;
            assert_eq!((found.shape()?, &found.to_vec::<i32>()?[..]), (view.shape()?, expected));
        }
    }
    Ok(())
}

#[test]
fn names_dtypes_and_metadata_come_back() -> Result<()> {
    let (folder, mut all) = (tempdir()?, StateDict::load(sample("python/dtypes.safetensors"))?);
    for name in ["", "a/b", "../up", "/root", "folder/", "x.npy", "a\\b", "中 \"\n", "x/data.pkl"]
    {
        all.insert(name, Tensor::zeros([0, 3], F32));
    }
    all.metadata_mut().extend((0..9).map(|k| (format!("{k}é"), "PK\x05\x06".into())));
    for name in ["x.npz", "x.safetensors"] {
        let path = folder.path().join(name);
        all.save(&path)?;
        let (bytes, found) = (fs::read(&path)?, StateDict::load(&path)?);
        assert_eq!((contents(&found), found.metadata()), (contents(&all), all.metadata()));
        found.save(&path)?;
        assert_eq!(fs::read(&path)?, bytes);
        StateDict::new().save(&path)?;
        assert!(StateDict::load(&path)?.is_empty());
    }
    Ok(())
}

#[test]
fn a_failure_leaves_the_old_file_and_nothing_else() -> Result<()> {
    let with = |name: &str, x: Tensor| StateDict::from_iter([("a", Tensor::new(1)), (name, x)]);
    let mut wordy = StateDict::new();
    wordy.metadata_mut().insert("text".into(), "x".repeat(70_000));
    // This fails only when its turn comes, after the first array is written.
    let vast = Tensor::zeros([isize::MAX / 2], U8);
    for (name, all, kind, words) in [
        (
            "x.npz",
            with("b", Tensor::new(1).reshape([2])),
            ErrorKind::Tensor,
            "array `b`: `reshape` at",
        ),
        ("x.npz", with("b", vast.clone()), ErrorKind::Tensor, "array `b`: `to_vec`"),
        ("x.safetensors", with("b", vast), ErrorKind::Tensor, "could not allocate"),
        ("x.npz", with("a.npy", Tensor::new(1)), Unsupported, "NumPy would take"),
        ("x.npz", with("b\0", Tensor::new(1)), Unsupported, "NUL"),
        ("x.npz", with(&"b".repeat(65_532), Tensor::new(1)), Unsupported, "too long"),
        ("x.npz", wordy, TooLarge, "use .safetensors"),
        ("x.safetensors", with("__metadata__", Tensor::new(1)), Unsupported, "reserves"),
        ("x.npy", with("a", Tensor::new(1)), Unsupported, "no names"),
        ("x.pt", StateDict::new(), Unsupported, "must end in"),
    ] {
        let folder = tempdir()?;
        let path = folder.path().join(name);
        fs::write(&path, "old")?;
        assert_refused(all.save(&path), kind, words);
        assert_eq!((fs::read(&path)?, fs::read_dir(&folder)?.count()), (b"old".into(), 1));
    }
    let nowhere = tempdir()?.path().join("x.npy");
    assert_refused(Tensor::new(1).save(nowhere), Io(io::ErrorKind::NotFound), "x.npy");
    Ok(())
}

#[cfg(unix)]
#[test]
fn saving_respects_links_and_permissions() -> Result<()> {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let folder = tempdir()?;
    let [link, file, plain] = ["link.npy", "file", "plain"].map(|name| folder.path().join(name));
    let mode = |path| fs::metadata(path).map(|file| file.permissions().mode() & 0o777);
    symlink("file", &link)?;
    fs::write(&plain, "")?;
    Tensor::new(1).save(&link)?;
    assert_eq!(mode(&file)?, mode(&plain)?);

    fs::set_permissions(&file, PermissionsExt::from_mode(0o604))?;
    Tensor::new(2).save(&link)?;
    assert!(link.is_symlink());
    assert_eq!(mode(&file)?, 0o604);

    fs::set_permissions(&file, PermissionsExt::from_mode(0o444))?;
    assert_refused(Tensor::new(3).save(&link), Io(io::ErrorKind::PermissionDenied), "read-only");
    assert_eq!(values(&Tensor::load(&file)?), [2.0]);
    Ok(())
}

#[test]
fn conversion_keeps_what_it_can_and_tells_the_rest() -> Result<()> {
    let folder = tempdir()?;
    let [npz, npy] = ["x.npz", "x.npy"].map(|name| folder.path().join(name));
    let convert = |mut reader: Reader, path| -> Result<Vec<String>> {
        Ok(reader.convert(path)?.iter().map(ToString::to_string).collect())
    };
    assert_eq!(
        convert(Reader::open(sample("common/weights.safetensors"))?, &npz)?,
        ["`fc.weight` is now f32, with the same values: NumPy has no bf16"]
    );
    let reader = Reader::open(&npz)?;
    let stored: Vec<_> = reader.entries().iter().map(|entry| entry.stored_as()).collect();
    assert_eq!(stored, ["i64", "f32", "f16"]);
    assert_refused(convert(reader, &npy), Unsupported, "one array, not 3");
    assert_eq!(
        convert(Reader::open(&npz)?.only(["fc.bias"])?, &npy)?,
        [
            "the name `fc.bias` is left out: a .npy file holds none",
            "the metadata `format` is left out: a .npy file holds none"
        ]
    );
    assert_eq!(values(&Tensor::load(&npy)?), [-2.0, -1.75, -1.5, -1.25]);

    convert(Reader::open(sample("python/mixed.npz"))?.only(["huge"])?, &npy)?;
    assert!(fs::read(&npy)?.ends_with(&(1_u64 << 63).to_le_bytes()));
    Ok(())
}
