//! The structs that `#[derive(Parameters)]` accepts.

use keepdim::{Dyn, Tensor};
use keepdim_autodiff::{Array, Backend, Parameters};

mod models {
    use super::*;

    #[derive(Parameters)]
    struct Hidden<T: Parameters>(T);

    /// Its first field has a private type, and it holds more of its own kind.
    #[derive(Parameters)]
    pub struct Tree {
        root: Hidden<Tensor>,
        branches: Vec<Tree>,
    }

    #[derive(Parameters)]
    pub struct Bounded<B>(Hidden<Array<B>>, Array<B>)
    where
        B: Backend;

    #[derive(keepdim::Parameters)]
    pub struct Repeated<T: Parameters, const N: usize = 2>(Hidden<[T; N]>);

    pub fn tree(branches: Vec<Tree>) -> Tree {
        Tree { root: Hidden(Tensor::new(1.0)), branches }
    }

    pub fn bounded(x: &Tensor) -> Bounded<Dyn> {
        Bounded(Hidden(x.clone()), x.clone())
    }

    pub fn repeated(x: &Tensor) -> Repeated<Tensor> {
        Repeated(Hidden([x.clone(), x.clone()]))
    }
}

fn names(model: &impl Parameters<Backend = Dyn>) -> Vec<String> {
    let mut names = Vec::new();
    model.visit(|name, _| names.push(name.to_string()));
    names
}

#[test]
fn a_public_struct_may_start_with_a_private_type() {
    use models::{bounded, repeated, tree};
    assert_eq!(names(&tree(vec![tree(vec![])])), ["root.0", "branches.0.root.0"]);
    assert_eq!(names(&bounded(&Tensor::new(1.0))), ["0.0", "1"]);
    assert_eq!(names(&repeated(&Tensor::new(1.0))), ["0.0.0", "0.0.1"]);
}

#[test]
fn a_box_adds_nothing_to_a_name() {
    #[derive(Parameters)]
    struct Link {
        x: Tensor,
        next: Option<Box<Link>>,
    }
    let (last, mut names) = (Link { x: Tensor::new(2.0), next: None }, Vec::new());
    Link { x: Tensor::new(1.0), next: Some(Box::new(last)) }
        .visit(|name, _| names.push(name.to_string()));
    assert_eq!(names, ["x", "next.x"]);
}
