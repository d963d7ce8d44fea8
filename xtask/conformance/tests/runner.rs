//! The runner must be able to fail.

use keepdim::arena::{Arena, OnlyF32, Tables, Training};
use keepdim_conformance::{Cases, Outcome, SUITES, Tally, encode};
use serde_json::{Value, json};

fn run(case: &Value) -> Outcome {
    let stream = encode(&case.to_string()).unwrap();
    Cases::new(&stream).next().unwrap().run::<keepdim::Dyn>(&Default::default())
}

#[track_caller]
fn failure(case: &Value) -> String {
    match run(case) {
        Outcome::Failed(message) => message.to_string(),
        other => panic!("{} gave {other:?}", case["name"]),
    }
}

fn suite(name: &str) -> impl Iterator<Item = Value> {
    let suite = SUITES.iter().find(|suite| suite.name == name).unwrap();
    suite.lines.lines().map(|line| serde_json::from_str(line).unwrap())
}

#[test]
fn altering_any_expected_array_fails_the_case() {
    let sampled = suite("large").find(|case| case["output"]["every"].is_number());
    let mut altered = std::collections::BTreeSet::new();
    for case in suite("core").chain(sampled) {
        assert_eq!(run(&case), Outcome::Passed);
        let each_input =
            (0..8).flat_map(|input| [format!("/grads/{input}"), format!("/hvp/{input}")]);
        for array in each_input.chain(["/output".into(), "/jvp".into()]) {
            let kind = array.split('/').nth(1).unwrap();
            for list in ["data", "tail"] {
                let mut wrong = case.clone();
                let Some(Value::Array(values)) = wrong.pointer_mut(&format!("{array}/{list}"))
                else {
                    continue;
                };
                let tolerance = case.pointer(&array).unwrap()["tol"].as_f64().unwrap();
                let last = values.last_mut().unwrap();
                *last = json!(
                    last.as_f64().unwrap() + if tolerance > 0.0 { 2.1 * tolerance } else { 1.0 }
                );
                let message = failure(&wrong);
                assert!(message.starts_with(kind) && message.contains("at index"), "{message}");
                altered.extend([kind.to_owned(), list.to_owned()]);
            }
        }
    }
    assert!(altered.iter().eq(["data", "grads", "hvp", "jvp", "output", "tail"]));
}

#[test]
fn a_wrong_type_or_a_short_list_fails() {
    let case = suite("core").next().unwrap();
    for (pointer, value) in [
        ("/output/dtype", json!("f64")),
        ("/output/shape", json!([1, 1, 1, 1])),
        ("/output/data", json!([])),
        ("/output/data/0", json!("nan")),
        ("/grads", json!([])),
        ("/grads/0", Value::Null),
    ] {
        let mut wrong = case.clone();
        *wrong.pointer_mut(pointer).unwrap() = value;
        failure(&wrong);
    }
}

#[test]
fn only_the_right_refusal_satisfies_an_error_case() {
    let case = |steps: Value, parts: Value| json!({"name": "x", "inputs": [{"dtype": "f32", "shape": [1], "fill": 0}], "steps": steps, "error": parts});
    let (bad, good) =
        (json!({"op": "squeeze", "args": [0], "axis": 7}), json!({"op": "exp", "args": [0]}));
    let huge = json!({"op": "broadcast_to", "args": [0], "shape": [1_u64 << 60]});
    assert_eq!(run(&case(json!([bad]), json!(["7"]))), Outcome::Passed);
    assert!(failure(&case(json!([bad]), json!(["9"]))).contains("in the error"));
    assert!(failure(&case(json!([good]), json!([]))).contains("expected an error"));
    assert!(
        failure(&case(json!([bad, {"op": "exp", "args": [1]}]), json!([]))).contains("squeeze")
    );
    assert!(
        failure(&case(json!([{"op": "unbuilt", "args": [0]}]), json!([]))).contains("known op")
    );
    assert!(
        failure(&case(json!([huge, {"op": "cumsum", "args": [1], "axis": 0}]), json!([])))
            .contains("allocate")
    );
}

#[test]
fn a_dtype_that_a_back_end_lacks_is_unsupported_and_a_tally_holds_that_against_it() {
    let (mut bytes, mut tables) = ([0; 64], Tables::<_, 4, 4>::new());
    let arena = Arena::<Training, OnlyF32>::new(&mut bytes, &mut tables);
    let stream =
        encode(r#"{"name": "x", "inputs": [{"dtype": "f64", "shape": [1], "fill": 0}]}"#).unwrap();
    let outcome = Cases::new(&stream).next().unwrap().run(&arena.device());
    assert_eq!(outcome, Outcome::Unsupported("f64"));
    let mut tally = Tally::default();
    tally.count(&outcome);
    assert_eq!(tally.failed, 1);
}

#[test]
fn a_bad_line_is_named() {
    assert!(
        encode("\u{feff}{\"name\": \"a\"}\r\n\r\n{oops")
            .unwrap_err()
            .to_string()
            .starts_with("line 3")
    );
}
