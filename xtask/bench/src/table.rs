//! Reads `workloads.txt`.

#![allow(dead_code, reason = "xtask and every worker include this file, and each needs a part")]

#[derive(Clone)]
pub struct Workload {
    pub name: &'static str,
    /// Which tables it is in.
    pub kind: &'static str,
    /// The name of the function.
    pub work: &'static str,
    pub shapes: Vec<Vec<usize>>,
    /// The function's settings, such as a stride.
    pub numbers: Vec<usize>,
}

impl Workload {
    pub fn all() -> impl Iterator<Item = Self> {
        let lines = include_str!("../workloads.txt").lines();
        lines.filter(|line| !line.starts_with('#')).map(Self::parse)
    }

    fn parse(line: &'static str) -> Self {
        let row: Vec<_> = line.split_whitespace().collect();
        let number = |text: &str| text.parse::<usize>().expect("the table holds a number here");
        let shapes = row[2].split(',').filter(|text| *text != "-").flat_map(|text| {
            let (sizes, copies) = text.split_once('*').unwrap_or((text, "1"));
            vec![Vec::from_iter(sizes.split('x').map(number)); number(copies)]
        });
        Self {
            name: row[0],
            kind: row[1],
            work: row.get(3).copied().or(row[0].split('.').next()).unwrap_or_default(),
            shapes: shapes.collect(),
            numbers: row.get(4).map_or(Vec::new(), |text| text.split(',').map(number).collect()),
        }
    }

    /// The one that the command line names, after the system.
    pub fn asked() -> Self {
        let name = std::env::args().nth(2).expect("the arguments are a system and a workload");
        Self::all().find(|row| row.name == name).expect("the workload is in the table")
    }

    /// Makes its long axes short enough for a software driver that stands in for a GPU.
    pub fn shrink(&mut self) {
        self.shapes.iter_mut().flatten().filter(|size| **size >= 2048).for_each(|size| *size /= 16);
    }

    /// For a row that memory limits, the bytes that it must read and write.
    pub fn traffic(&self) -> Option<usize> {
        let counts = self.shapes.iter().map(|shape| shape.iter().product::<usize>());
        let written = match self.work {
            "add" | "cell" | "norm" | "softmax" => counts.clone().next()?,
            "sum_0" | "sum_1" => 0,
            _ => return None,
        };
        Some(4 * (counts.sum::<usize>() + written))
    }

    /// Whether each system draws its own numbers, so that only their distributions can be compared.
    pub fn is_random(&self) -> bool {
        matches!(self.work, "normal" | "dropout")
    }

    /// Whether it is the gradient of `sum(f(arguments) * w)`, where `w` is the last argument.
    pub fn is_backward(&self) -> bool {
        self.name.ends_with(".fb") || self.name == "chain"
    }
}

/// The shapes of MiniLM's weights, in the order of the example's model.
pub fn minilm_shapes() -> Vec<Vec<usize>> {
    let (linear, norm) =
        (|outputs: usize, inputs| [vec![outputs, inputs], vec![outputs]], [vec![384], vec![384]]);
    let square = || linear(384, 384);
    let layer = [
        square(),
        square(),
        square(),
        square(),
        norm.clone(),
        linear(1536, 384),
        linear(384, 1536),
        norm.clone(),
    ]
    .concat();
    [vec![vec![30_522, 384], vec![512, 384], vec![2, 384]], norm.into(), vec![layer; 6].concat()]
        .concat()
}

/// What a drawn weight of MiniLM is multiplied by, so that its activations keep a usual size.
pub fn minilm_scale(shape: &[usize]) -> f32 {
    if shape.len() == 2 { 0.08 } else { 1.0 }
}

/// 8 sentences of 128 tokens, with no padding.
pub fn minilm_tokens() -> Vec<i64> {
    positions(8 * 128, 30_522)
}

/// `count` integers that are scattered below `limit`.
pub fn positions(count: usize, limit: usize) -> Vec<i64> {
    (0..count).map(|k| (k * 7919 % limit) as i64).collect()
}
