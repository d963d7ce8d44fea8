// The primitives that take a few instructions. Each has the edge cases of the CPU's kernel.

fn is_less_T(a: T, b: T) -> bool { return (a < b) & !is_nan_T(a) & !is_nan_T(b); }
fn is_at_most_T(a: T, b: T) -> bool { return (a <= b) & !is_nan_T(a) & !is_nan_T(b); }
fn is_equal_T(a: T, b: T) -> bool { return (a == b) & !is_nan_T(a) & !is_nan_T(b); }

// Whether `a` wins over `b` as the greatest, and as the least. NaN wins over every number.
fn is_higher_T(a: T, b: T) -> bool { return ((a > b) | is_nan_T(a)) & !is_nan_T(b); }
fn is_lower_T(a: T, b: T) -> bool { return ((a < b) | is_nan_T(a)) & !is_nan_T(b); }

fn maximum_T(a: T, b: T) -> T { return select(a, b, is_higher_T(b, a)); }
fn minimum_T(a: T, b: T) -> T { return select(a, b, is_lower_T(b, a)); }
fn gate_T(a: T, b: T) -> T { return select(a, T(0), is_at_most_T(b, T(0))); }
fn relu_T(x: T) -> T { return gate_T(x, x); }
fn sign_T(x: T) -> T { return select(select(x, T(-1), is_less_T(x, T(0))), T(1), is_less_T(T(0), x)); }
fn abs_F(x: T) -> T { return with_sign_T(x, T(1)); }
fn abs_I(x: T) -> T { return select(x, -x, x < 0); }

fn floor_F(x: T) -> T { return select(x, floor(x), is_finite_T(x)); }
fn ceil_F(x: T) -> T { return select(x, ceil(x), is_finite_T(x)); }
fn round_F(x: T) -> T { return select(x, round(x), is_finite_T(x)); }

fn sqrt_F(x: T) -> T {
    return select(select(x, sqrt(x), is_finite_T(x) & (x > 0)), nan_T(), is_less_T(x, T(0)));
}

// Floats to integers, as Rust's `as` does: toward 0, held to the range, and 0 for NaN.
fn to_i32_F(x: T) -> i32 {
    let held = select(select(i32(x), highest_i32(), x >= T(0x1p31)), lowest_i32(), x <= T(-0x1p31));
    return select(held, 0, is_nan_T(x));
}
fn to_i64_F(x: T) -> i64 {
    let held = select(select(i64(x), highest_i64(), x >= T(0x1p63)), lowest_i64(), x <= T(-0x1p63));
    return select(held, i64(0), is_nan_T(x));
}

// Long division, in which every step is exact.
fn remainder_F(a: T, b: T) -> T {
    if !is_finite_T(a) | is_nan_T(b) | (b == 0) { return nan_T(); }
    let size = abs_T(b);
    var rest = abs_T(a);
    while is_finite_T(size) & (rest >= size) {
        let multiple = scale_T(size, exponent_T(rest) - exponent_T(size));
        rest = exact_T(rest - select(multiple, multiple * 0.5, multiple > rest));
    }
    rest = with_sign_T(rest, a);
    return select(rest, rest + b, (rest != 0) & (is_negative_T(rest) != is_negative_T(b)));
}

// A running `ExpSum` is a finite greatest element, and the sum of exp(x - greatest). These are the two for one element.
fn held_F(x: T) -> T { return select(with_sign_T(greatest_finite_T(), x), x, is_finite_T(x)); }
fn own_power_F(x: T) -> T { return select(relu_T(x), T(1), is_finite_T(x)); }
