// The bits of floats. WGSL lets a compiler assume that no value is NaN or infinite, and reorder arithmetic. So these look
// at bits, and make such values from P[0].x, which is a 0 that no compiler can see.

fn from_words_T(low: u32, high: u32) -> T { return bitcast<T>(u64(low) | (u64(high) << 32u)); }

// `x`, rounded here and now. Arithmetic cannot be fused or reordered across it.
fn exact_f32(x: f32) -> f32 { return bitcast<f32>(bitcast<u32>(x) ^ P[0].x); }
fn exact_f64(x: f64) -> f64 { return bitcast<f64>(bitcast<u64>(x) ^ u64(P[0].x)); }

// The word that has the sign and the exponent. The lowest bit stands for all those of an f64's other word.
fn top_f32(x: f32) -> u32 { return bitcast<u32>(x); }
fn top_f64(x: f64) -> u32 { let bits = bitcast<u64>(x); return u32(bits >> 32u) | u32(u32(bits) != 0u); }
fn from_top_f32(top: u32) -> f32 { return bitcast<f32>(top | P[0].x); }
fn from_top_f64(top: u32) -> f64 { return from_words_f64(P[0].x, top); }

// The bits of the fraction in that word, and the bias of the exponent.
fn shift_f32() -> u32 { return 23u; }
fn shift_f64() -> u32 { return 20u; }
fn bias_f32() -> i32 { return 127; }
fn bias_f64() -> i32 { return 1023; }

fn infinite_bits_F() -> u32 { return u32(2 * bias_T() + 1) << shift_T(); }
fn is_nan_F(x: T) -> bool { return (top_T(x) & 0x7fffffffu) > infinite_bits_T(); }
fn is_nan_I(x: T) -> bool { return false; }
fn is_finite_F(x: T) -> bool { return (top_T(x) & 0x7fffffffu) < infinite_bits_T(); }
fn is_negative_F(x: T) -> bool { return top_T(x) >= 0x80000000u; }
fn nan_F() -> T { return from_top_T(infinite_bits_T() | (1u << (shift_T() - 1u))); }

fn highest_F() -> T { return from_top_T(infinite_bits_T()); }
fn highest_i32() -> i32 { return 0x7fffffff; }
fn highest_i64() -> i64 { return 0x7fffffffffffffffli; }
fn lowest_F() -> T { return from_top_T(infinite_bits_T() | 0x80000000u); }
fn lowest_I() -> T { return -highest_T() - 1; }
fn greatest_finite_f32() -> f32 { return bitcast<f32>(0x7f7fffffu | P[0].x); }
fn greatest_finite_f64() -> f64 { return from_words_f64(~P[0].x, 0x7fefffffu); }

// The magnitude of `x`, with the sign of `sign`.
fn with_sign_f32(x: f32, sign: f32) -> f32 {
    return bitcast<f32>((bitcast<u32>(x) & 0x7fffffffu) | (bitcast<u32>(sign) & 0x80000000u));
}
fn with_sign_f64(x: f64, sign: f64) -> f64 {
    return bitcast<f64>((bitcast<u64>(x) & 0x7ffffffffffffffflu) | (bitcast<u64>(sign) & 0x8000000000000000lu));
}

// `x` times 2^n, in two steps, since that power alone may be out of range.
fn scale_F(x: T, n: i32) -> T {
    let whole = clamp(n, 2 - 2 * bias_T(), 2 * bias_T());
    let first = from_top_T(u32(whole / 2 + bias_T()) << shift_T());
    return exact_T(x * first) * from_top_T(u32(whole - whole / 2 + bias_T()) << shift_T());
}

// The floor of the binary logarithm of the magnitude of a finite `x` that is not 0.
fn exponent_F(x: T) -> i32 {
    let is_subnormal = (top_T(x) & infinite_bits_T()) == 0u;
    let normal = select(x, x * T(0x1p64), is_subnormal);
    return i32((top_T(normal) & infinite_bits_T()) >> shift_T()) - bias_T() - select(0, 64, is_subnormal);
}
