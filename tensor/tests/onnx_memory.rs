//! Loading a model takes little more memory than its weights do. It is a program of its own, since it watches the whole
//! process's memory.

use keepdim::onnx::Model;
use peak_alloc::PeakAlloc;
use prost::encoding::{bytes, int64};

#[global_allocator]
static ALLOCATOR: PeakAlloc = PeakAlloc;

const FLOATS: usize = 8 << 20;

fn field(tag: u32, content: impl Into<Vec<u8>>) -> Vec<u8> {
    let mut out = Vec::new();
    bytes::encode(tag, &content.into(), &mut out);
    out
}

#[test]
fn weights_are_never_in_memory_twice() {
    // One tensor of floats, which is also the output, as `raw_data` and as `float_data`.
    for tag in [9, 4] {
        let (mut tensor, file) = (field(8, "w"), tempfile::NamedTempFile::new().unwrap());
        int64::encode(1, &(FLOATS as i64), &mut tensor);
        int64::encode(2, &1, &mut tensor);
        tensor.extend(field(tag, 1.5_f32.to_le_bytes().repeat(FLOATS)));
        std::fs::write(&file, field(7, [field(5, tensor), field(12, field(1, "w"))].concat()))
            .unwrap();
        keepdim::set_pool_limit(0);
        ALLOCATOR.reset_peak_usage();
        let model = Model::load(&file).unwrap();
        assert!(ALLOCATOR.peak_usage() < 4 * FLOATS + (1 << 20), "{}", ALLOCATOR.peak_usage());
        assert_eq!(model.forward_all(&[])[0].min(..).item::<f32>(), Ok(1.5));
    }
}
