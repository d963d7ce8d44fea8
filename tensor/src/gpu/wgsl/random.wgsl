// SplitMix64, as `keepdim::Rng` has it. A 64-bit number is its low and its high word, since an adapter may lack u64.

fn wide_sum_u32(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    let low = a.x + b.x;
    return vec2(low, a.y + b.y + u32(low < a.x));
}

fn wide_product_u32(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    let x = vec2(a.x & 0xffffu, a.x >> 16u);
    let y = vec2(b.x & 0xffffu, b.x >> 16u);
    let first = x.y * y.x + ((x.x * y.x) >> 16u);
    let second = x.x * y.y + (first & 0xffffu);
    return vec2(a.x * b.x, x.y * y.y + (first >> 16u) + (second >> 16u) + a.x * b.y + a.y * b.x);
}

fn mixed_u32(a: vec2<u32>, shift: u32) -> vec2<u32> {
    return a ^ vec2((a.x >> shift) | (a.y << (32u - shift)), a.y >> shift);
}

// The draw that is number `nth` after `state`, as a float in [0, 1).
fn unit_f32(state: vec2<u32>, nth: u32) -> f32 {
    var bits = wide_sum_u32(state, wide_product_u32(vec2(nth + 1u, 0u), vec2(0x7f4a7c15u, 0x9e3779b9u)));
    bits = wide_product_u32(mixed_u32(bits, 30u), vec2(0x1ce4e5b9u, 0xbf58476du));
    bits = wide_product_u32(mixed_u32(bits, 27u), vec2(0x133111ebu, 0x94d049bbu));
    return f32(mixed_u32(bits, 31u).y >> 8u) * 0x1p-24;
}

// The Box-Muller transform of two draws.
fn normal_f32(state: vec2<u32>, nth: u32) -> f32 {
    let radius = sqrt_f32(-2 * log_f32(1 - unit_f32(state, 2u * nth)));
    return radius * cos_f32(6.283185307179586 * unit_f32(state, 2u * nth + 1u));
}
