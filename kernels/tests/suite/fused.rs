use crate::support::at_every_level;
use keepdim_kernels::fused::{End, Link, Lookahead, Opcode, Plane, Room, SPILL, chain};

#[test]
fn a_chain_covers_a_row_of_any_length() {
    let x: Vec<_> = (0..700).map(|k| (k % 23) as f32 - 9.0).collect();
    let q = Plane { data: &x[..], pitch: 0, is_scalar: false };
    let links =
        [Opcode::Load, Opcode::Sign, Opcode::Add].map(|opcode| Link { opcode, p: Plane::EMPTY, q });
    let expected: Vec<_> = x.iter().map(|&x| x.clamp(-1.0, 1.0) + x).collect();
    at_every_level(|| {
        for len in 1..=x.len() {
            let (mut out, mut sum) = (vec![f32::NAN; len], [f32::NAN]);
            let end = &mut End {
                rows: &mut out,
                pitch: 0,
                adds: false,
                is_streamed: false,
                sums: &mut sum,
            };
            let room = &mut Room { spill: &mut [0.0; SPILL], ahead: &mut Lookahead::default() };
            chain(&links, [1, len], end, room);
            assert_eq!((&out[..], sum), (&expected[..len], [expected[..len].iter().sum()]));
        }
    });
}
