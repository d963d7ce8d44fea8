//! Files whose subgraphs would run for ever, or for too long.

use crate::builder::{Field::*, *};
use crate::refusals::refused;
use keepdim::tflite::{self, ErrorKind, Model};

/// A model in which graph `k` calls each of `calls[k]` once.
fn calling(calls: &[Vec<i32>]) -> tflite::Result<Model> {
    let mut b = Builder::default();
    for called in calls {
        called
            .iter()
            .for_each(|&graph| b.operator_with_outputs(CALL_ONCE, &[], &[], vec![(0, Int(graph))]));
        let ends = if b.graphs.is_empty() { vec![b.float(&[1])] } else { vec![] };
        b.finish_graph(&ends, &ends);
    }
    Model::from_bytes(&b.file())
}

#[test]
fn graphs_cannot_call_each_other() {
    assert!(calling(&[vec![1, 2], vec![2], vec![]]).is_ok());
    for calls in [&[vec![0]][..], &[vec![1], vec![0]], &[vec![1], vec![2], vec![3], vec![1]]] {
        refused(calling(calls), ErrorKind::Malformed, "calls itself");
    }
    refused(calling(&[vec![1], vec![2]]), ErrorKind::Malformed, "has only 2");
}

#[test]
fn calls_are_limited_in_depth_and_in_number() {
    let chain = |graphs: i32, calls: usize| {
        calling(&Vec::from_iter(
            (1..=graphs).map(|next| vec![next; if next < graphs { calls } else { 0 }]),
        ))
    };
    assert!(chain(9, 1).is_ok());
    refused(chain(10, 1), ErrorKind::TooLarge, "nested subgraphs");
    // This would be 500^7 calls.
    refused(chain(8, 500), ErrorKind::TooLarge, "with loops unrolled");
}

#[test]
fn a_loop_must_end_after_a_constant_number_of_turns() {
    // Neither the condition nor the body has an operator, so the condition is the loop's one value.
    let looping = |is_constant: bool| {
        let mut b = Builder::default();
        let [x, constant, y] = [0; 3].map(|_| b.tensor(BOOL, &[1]));
        b.fill(constant, &[1_u8]);
        b.operator(
            WHILE,
            &[if is_constant { constant } else { x }],
            y,
            vec![(0, Int(1)), (1, Int(1))],
        );
        b.finish_graph(&[x], &[y]);
        let value = b.tensor(BOOL, &[1]);
        b.finish_graph(&[value], &[value]);
        Model::from_bytes(&b.file())
    };
    refused(looping(true), ErrorKind::TooLarge, "over");
    refused(looping(false), ErrorKind::Unsupported, "a condition that depends on the inputs");
}
