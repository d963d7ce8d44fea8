// Elementary functions. WGSL's own are only for f32, and may be wrong from the 11th bit on. Only its exp is good enough.

fn exp_f32(x: f32) -> f32 { return select(exp(x), x, is_nan_f32(x)); }
fn exp_f64(x: f64) -> f64 {
    let held = clamp(x, f64(-750), f64(750));
    let n = round(held * 1.4426950408889634);
    let r = exact_f64(held - n * 0.6931471803691238) - n * 1.9082149292705877e-10;
    return select(scale_f64(1 + (r + r * r * exp_series_f64(r)), i32(n)), x, is_nan_f64(x));
}

fn expm1_F(x: T) -> T {
    return select(exact_T(exp_T(x)) - 1, x + x * x * exp_series_T(x), is_less_T(abs_T(x), T(0.346)));
}

// A positive, finite `x` as 2^n m, with m between the roots of 1/2 and of 2. It gives n and log(m).
fn split_log_F(x: T) -> vec2<T> {
    var n = exponent_T(x);
    var m = scale_T(x, -n);
    if m > 1.4142135623730951 {
        n += 1;
        m *= 0.5;
    }
    let f = exact_T(m - 1);
    let s = f / (f + 2);
    return vec2(T(n), f + exact_T(s * (s * s * log_series_T(s * s) - f)));
}

fn log_F(x: T) -> T {
    let parts = split_log_T(x);
    let y = select(x, parts.x * 0.6931471805599453 + parts.y, is_finite_T(x));
    return select(select(y, lowest_T(), is_equal_T(x, T(0))), nan_T(), is_less_T(x, T(0)));
}

fn log1p_F(x: T) -> T {
    let rounded = exact_T(1 + x);
    // What that rounding lost, to first order.
    let lost = (x - exact_T(rounded - 1)) / rounded;
    return select(log_T(rounded) + select(T(0), lost, is_finite_T(lost)), x, is_equal_T(rounded, T(1)));
}

fn tanh_F(x: T) -> T {
    let less = expm1_T(-2 * abs_T(x));
    return with_sign_T(less / (2 + less), x);
}

fn sigmoid_F(x: T) -> T {
    let small = exp_T(-abs_T(x));
    return select(T(1), small, is_negative_T(x)) / (1 + small);
}

fn erf_F(x: T) -> T {
    let size = minimum_T(abs_T(x), select(T(6), T(4), bias_T() == 127));
    return with_sign_T(expm1_T(size * erf_series_T(size)), x);
}

// The 12 bits of 2/pi that start so many places after the binary point, which may be down to -96.
fn two_over_pi_u32(place: i32) -> u32 {
    var words = array(
        0x00000000u, 0x00000000u, 0x00000000u, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u, 0xf534ddc0u,
        0xdb629599u, 0x3c439041u, 0xfe5163abu, 0xdebbc561u, 0xb7246e3au, 0x424dd2e0u, 0x06492eeau,
        0x09d1921cu, 0xfe1deb1cu, 0xb129a73eu, 0xe88235f5u, 0x2ebb4484u, 0xe99c7026u, 0xb45f7e41u,
        0x3991d639u, 0x835339f4u, 0x9c845f8bu, 0xbdf9283bu, 0x1ff897ffu, 0xde05980fu, 0xef2f118bu,
        0x5a0a6d1fu, 0x6d367ecfu, 0x27cb09b7u, 0x4f463f66u, 0x9e5fea2du, 0x7527bac7u, 0xebe5f17bu,
        0x3d0739f7u, 0x8a5292eau, 0x6bfb5fb1u, 0x1f8d5d08u, 0x56033046u, 0xfc7b6babu);
    let at = u32(place + 96);
    let pair = (words[at / 32u] << (at % 32u)) | ((words[at / 32u + 1u] >> 1u) >> (31u - at % 32u));
    return pair >> 20u;
}

// An angle that is not negative as a number of quarter turns, modulo 4, and the rest, which is within an eighth of a turn.
// A large one is multiplied by 2/pi in integers, with digits of 12 bits (the method of Payne and Hanek).
fn reduce_angle_F(x: T) -> vec2<T> {
    if x < 4096 {
        let n = round(x * 0.6366197723675814);
        // The first three parts of pi/2 are short, so their products are exact.
        var rest = exact_T(x - n * 0x1.92p0);
        rest = exact_T(rest - n * 0x1.fb4p-12);
        rest = exact_T(rest - n * 0x1.444p-24);
        rest = exact_T(rest - n * 0x1.68c234c4p-39);
        return vec2(n, rest - n * 0x1.8cc51701b839ap-72);
    }
    let exponent = exponent_T(x) - 59;
    var fraction = scale_T(x, -exponent - 48);
    var digits: array<u32, 14>;
    for (var k = 0; k < 5; k++) {
        let digit = u32(fraction);
        fraction = exact_T(fraction - T(digit)) * 4096;
        for (var j = 0; j < 14; j++) {
            digits[j] += digit * two_over_pi_u32(exponent + 46 + 12 * (j - k));
        }
    }
    // The first digit has the quadrant in its top two bits. Half a quadrant is added, to round to the nearest.
    digits[0] += 512u;
    for (var j = 13; j > 0; j--) { digits[j - 1] += digits[j] >> 12u; }
    let is_below = (digits[0] & 512u) == 0u;
    let flip = select(0u, 4095u, is_below);
    var rest = T(0);
    for (var j = 13; j > 0; j--) { rest = (rest + T((digits[j] ^ flip) & 4095u)) / 4096; }
    rest = (rest + T((digits[0] ^ flip) & 511u)) * (1.5707963267948966 / 1024);
    return vec2(T((digits[0] >> 10u) & 3u), select(rest, -rest, is_below));
}

// The sine of the magnitude of `x` plus so many quarter turns.
fn turned_sine_F(x: T, turns: i32) -> T {
    if !is_finite_T(x) { return nan_T(); }
    let parts = reduce_angle_T(abs_T(x));
    let quadrant = i32(parts.x) + turns;
    let z = parts.y * parts.y;
    let y = select(1 + z * cos_series_T(z), parts.y + parts.y * z * sin_series_T(z), (quadrant & 1) == 0);
    return select(-y, y, (quadrant & 2) == 0);
}

fn sin_F(x: T) -> T { return turned_sine_T(x, select(0, 2, is_negative_T(x))); }
fn cos_F(x: T) -> T { return turned_sine_T(x, 1); }

fn atan2_F(y: T, x: T) -> T {
    let near = min(abs_T(x), abs_T(y));
    let far = max(abs_T(x), abs_T(y));
    var t = select(near / far, T(0), (near == 0) | !is_finite_T(far));
    t = select(T(1), t, is_finite_T(x) | is_finite_T(y));
    var angle = t + t * t * t * atan_series_T(t * t);
    angle = select(angle, 1.5707963267948966 - angle, abs_T(y) > abs_T(x));
    angle = select(angle, 3.141592653589793 - angle, is_negative_T(x));
    return select(with_sign_T(angle, y), nan_T(), is_nan_T(x) | is_nan_T(y));
}

// `a` to the power `b`, where `a` is positive and both are finite.
fn positive_power_F(a: T, b: T) -> T {
    // Repeated squaring makes small whole powers exact where they can be.
    if (b == floor(b)) & (abs_T(b) <= 16) & (T(abs(exponent_T(a)) + 1) * abs_T(b) < T(bias_T())) {
        var y = T(1);
        for (var bit = 16; bit > 0; bit /= 2) { y = y * y * select(T(1), a, (i32(abs_T(b)) & bit) != 0); }
        return select(y, 1 / y, b < 0);
    }
    // With a = 2^n m, the large part of b n is exact, and goes straight into the exponent.
    let parts = split_log_T(a);
    let coarse = round(clamp(b, T(-8192), T(8192)) * 64) / 64;
    let whole = round(coarse * parts.x);
    let fine = exact_T(coarse * parts.x - whole) + exact_T(b - coarse) * parts.x;
    let rest = clamp(fine + b * parts.y * 1.4426950408889634, T(-1e8), T(1e8));
    return scale_T(exp_T(exact_T(rest - round(rest)) * 0.6931471805599453), i32(whole) + i32(round(rest)));
}

fn pow_F(a: T, b: T) -> T {
    if is_equal_T(b, T(0)) | is_equal_T(a, T(1)) { return T(1); }
    if is_nan_T(a) | is_nan_T(b) { return nan_T(); }
    let size = abs_T(a);
    let is_whole = floor_T(b) == b;
    var y = select(T(0), highest_T(), (size > 1) == (b > 0));
    if is_finite_T(a) & (a != 0) {
        if (a < 0) & !is_whole { return nan_T(); }
        if size == 1 { y = T(1); } else if is_finite_T(b) { y = positive_power_T(size, b); }
    }
    return select(y, with_sign_T(y, a), is_whole & (floor_T(b * 0.5) != b * 0.5));
}

// Stirling's series, after the argument has been reflected and stepped up to where that converges.
fn lgamma_F(x: T) -> T {
    if !is_finite_T(x) { return abs_T(x); }
    if (x <= 0) & (x == floor(x)) { return highest_T(); }
    if (x == 1) | (x == 2) { return T(0); }
    var z = select(x, 1 - x, x < 0);
    var product = T(1);
    while z < select(T(12), T(4), bias_T() == 127) {
        product *= z;
        z += 1;
    }
    let w = 1 / (z * z);
    let tail = (1.0 / 1188) - w * ((691.0 / 360360) - w / 156);
    let series = ((1.0 / 12) - w * ((1.0 / 360) - w * ((1.0 / 1260) - w * ((1.0 / 1680) - w * tail)))) / z;
    let y = (z - 0.5) * (log_T(z) - 1) + 0.4189385332046727 + series - log_T(product);
    if x > 0 { return y; }
    let angle = 3.141592653589793 * abs_T(exact_T(x - round(x)));
    return 1.1447298858494002 - log_T(sin_T(angle)) - y;
}
