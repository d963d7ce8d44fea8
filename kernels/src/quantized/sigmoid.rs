//! The logistic function and the hyperbolic tangent in 16 bits. Both outputs have scale 2^-15.

use super::each;
use crate::Result;

/// What takes an input to steps of `1 / (3 * 4096)`: a factor, and then a rounding shift to the right.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Gain {
    factor: i32,
    shift: u32,
}

impl Gain {
    /// For an input in steps of 2^-12.
    pub(super) const Q3: Self = Self::new(3, 0);

    /// A shift above 31 counts as 31.
    pub const fn new(factor: i32, shift: u32) -> Self {
        Self { factor, shift: if shift < 31 { shift } else { 31 } }
    }

    #[inline(always)]
    fn apply(self, x: i16) -> i32 {
        let half = (1_u32 << self.shift >> 1) as i32;
        i32::from(x).saturating_mul(self.factor).saturating_add(half) >> self.shift
    }

    #[inline(always)]
    pub(super) fn logistic(self, x: i16) -> i16 {
        let x = self.apply(x);
        let upper = upper_half(x.unsigned_abs(), 9).unwrap_or(0x7fff << 10);
        (if x >= 0 { upper + (1 << 9) } else { (1 << 25) - upper + (1 << 9) - 1 } >> 10) as i16
    }

    /// It is `2 * logistic(2 * x) - 1`.
    #[inline(always)]
    pub(super) fn tanh(self, x: i16) -> i16 {
        let x = self.apply(x);
        let rise = upper_half(x.unsigned_abs(), 8).unwrap_or(0xffff << 8) - (1 << 23);
        (if x >= 0 { rise + (1 << 7) } else { (1 << 7) - 1 - rise } >> 8) as i16
    }
}

/// `1 / (1 + exp(-x))`.
pub fn logistic(gain: &Gain, x: &[i16], out: &mut [i16]) -> Result {
    each(x, out, |x| gain.logistic(x))
}

/// The hyperbolic tangent.
pub fn tanh(gain: &Gain, x: &[i16], out: &mut [i16]) -> Result {
    each(x, out, |x| gain.tanh(x))
}

/// Interpolates [`LOGISTIC`] at a position that has `bits` fractional bits. The result keeps those bits.
#[inline(always)]
fn upper_half(position: u32, bits: u32) -> Option<i32> {
    let &[low, high] = LOGISTIC.get((position >> bits) as usize..)?.first_chunk()?;
    Some((i32::from(low) << bits) + (position & ((1 << bits) - 1)) as i32 * i32::from(high - low))
}

/// 65536 times the logistic function of `k / 24`. These are TensorFlow Lite's figures. Some are 1 above the
/// nearest integer, so no formula gives them.
static LOGISTIC: [u16; 256] = [
    32768, 33451, 34133, 34813, 35493, 36169, 36843, 37513, 38180, 38841, 39498, 40149, 40794,
    41432, 42064, 42688, 43304, 43912, 44511, 45102, 45683, 46255, 46817, 47369, 47911, 48443,
    48964, 49475, 49975, 50464, 50942, 51409, 51865, 52311, 52745, 53169, 53581, 53983, 54374,
    54755, 55125, 55485, 55834, 56174, 56503, 56823, 57133, 57433, 57724, 58007, 58280, 58544,
    58800, 59048, 59288, 59519, 59743, 59959, 60168, 60370, 60565, 60753, 60935, 61110, 61279,
    61441, 61599, 61750, 61896, 62036, 62172, 62302, 62428, 62549, 62666, 62778, 62886, 62990,
    63090, 63186, 63279, 63368, 63454, 63536, 63615, 63691, 63765, 63835, 63903, 63968, 64030,
    64090, 64148, 64204, 64257, 64308, 64357, 64405, 64450, 64494, 64536, 64576, 64614, 64652,
    64687, 64721, 64754, 64786, 64816, 64845, 64873, 64900, 64926, 64950, 64974, 64997, 65019,
    65039, 65060, 65079, 65097, 65115, 65132, 65149, 65164, 65179, 65194, 65208, 65221, 65234,
    65246, 65258, 65269, 65280, 65291, 65301, 65310, 65319, 65328, 65337, 65345, 65352, 65360,
    65367, 65374, 65381, 65387, 65393, 65399, 65404, 65410, 65415, 65420, 65425, 65429, 65433,
    65438, 65442, 65445, 65449, 65453, 65456, 65459, 65462, 65465, 65468, 65471, 65474, 65476,
    65479, 65481, 65483, 65485, 65488, 65489, 65491, 65493, 65495, 65497, 65498, 65500, 65501,
    65503, 65504, 65505, 65507, 65508, 65509, 65510, 65511, 65512, 65513, 65514, 65515, 65516,
    65517, 65517, 65518, 65519, 65520, 65520, 65521, 65522, 65522, 65523, 65523, 65524, 65524,
    65525, 65525, 65526, 65526, 65526, 65527, 65527, 65528, 65528, 65528, 65529, 65529, 65529,
    65529, 65530, 65530, 65530, 65530, 65531, 65531, 65531, 65531, 65531, 65532, 65532, 65532,
    65532, 65532, 65532, 65533, 65533, 65533, 65533, 65533, 65533, 65533, 65533, 65534, 65534,
    65534, 65534, 65534, 65534, 65534, 65534, 65534, 65534, 65535,
];
