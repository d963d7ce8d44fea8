//! Whole programs: the size budgets, and the examples.

use super::Report;
use crate::board::{CORTEX_M4, KERNELS_EXAMPLE, Packages, STOCK_CORTEX_M0, firmware_cargo};
use crate::shell;
use anyhow::{Context, Result, ensure};
use object::{Object, ObjectSection, ObjectSymbol, SectionKind};

/// The most bytes of flash, of RAM apart from the stack, and of stack.
const BUDGETS: [(Program, [u64; 3]); 3] = [
    (["checks", "training", "autodiff"], [32_768, 16_384, 5_400]),
    (["checks", "inference", "autodiff"], [20_500, 8_600, 3_900]),
    (["exported", "training", "training"], [16_384, 12_288, 2_000]),
];

/// A package, a program of it, and that one's features.
type Program = [&'static str; 3];

pub fn run(report: &mut Report) -> Result<()> {
    let cell = report.cell("budgets", CORTEX_M4.triple);
    for (program, budget) in BUDGETS {
        cell.check(&program[..2].join("/"), check_budget(program, budget));
    }
    report.cell("adapt example", STOCK_CORTEX_M0.triple).check("adapt", check_example());
    report.cell("kernels example", STOCK_CORTEX_M0.triple).check("gestures", check_kernels());
    Ok(())
}

/// The example asserts its own results, and exits with success only if they hold.
fn check_kernels() -> Result<()> {
    let firmware = STOCK_CORTEX_M0.build(KERNELS_EXAMPLE, "release", "gestures", "")?;
    STOCK_CORTEX_M0.output(&firmware).map(drop)
}

fn check_budget([package, program, features]: Program, budget: [u64; 3]) -> Result<()> {
    let path = CORTEX_M4.build(package, "release", program, features)?;
    let stack = u64::from_str_radix(CORTEX_M4.output(&path)?.trim(), 16)?;
    let bytes = std::fs::read(path)?;
    let elf = object::File::parse(&*bytes).map_err(anyhow::Error::msg)?;
    let total = |kinds: &[SectionKind]| {
        elf.sections()
            .filter(|section| kinds.contains(&section.kind()))
            .map(|section| section.size())
            .sum()
    };
    let flash: u64 = total(&[
        SectionKind::Text,
        SectionKind::ReadOnlyData,
        SectionKind::ReadOnlyString,
        SectionKind::Data,
    ]);
    let ram: u64 = total(&[SectionKind::Data, SectionKind::UninitializedData]);
    println!("{package}/{program}: {flash} bytes of flash, {ram} of RAM, {stack} of stack");
    for ((name, used), most) in
        [("flash", flash), ("RAM", ram), ("stack", stack)].into_iter().zip(budget)
    {
        ensure!(used <= most, "{used} bytes of {name} are over the budget of {most}");
    }
    let has_tape = elf
        .symbols()
        .any(|symbol| symbol.name().is_ok_and(|name| name.contains("keepdim_autodiff4tape")));
    ensure!(
        has_tape == ([package, program] == ["checks", "training"]),
        "only training may link the tape and its rules"
    );
    Ok(())
}

/// The host's half of the example, which writes the model that the board's half includes.
fn train_example() -> Result<String> {
    eprintln!("training the example's model on the host");
    let mut host =
        firmware_cargo("adapt", "run --quiet --locked --release --features host --bin host");
    // The model is so small that optimising keepdim takes longer than training without that.
    shell::output(host.env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0"))
}

fn check_example() -> Result<()> {
    let host = train_example()?;
    let board = STOCK_CORTEX_M0.output(&STOCK_CORTEX_M0.build("adapt", "board", "board", "")?)?;
    let values = |text: &str, prefix: &str| -> Vec<String> {
        text.lines()
            .filter(|line| line.starts_with(prefix))
            .filter_map(|line| Some(line.split_once(": ")?.1.to_owned()))
            .collect()
    };
    let numbers = |text, prefix| {
        values(text, prefix)
            .iter()
            .map(|value| value.trim_end_matches('%').parse())
            .collect::<Result<Vec<f64>, _>>()
    };

    let (expected, losses) = (numbers(&host, "loss")?, numbers(&board, "loss")?);
    let gap = losses
        .iter()
        .zip(&expected)
        .map(|(a, b)| (a - b).abs())
        .reduce(f64::max)
        .context("no loss was printed")?;
    ensure!(
        losses.len() == expected.len() && gap <= 1e-4,
        "the board's losses are {losses:?}, and the host's {expected:?}"
    );
    let [trained, slipped, adapted] = numbers(&board, "accuracy")?[..] else {
        anyhow::bail!("three accuracies were expected")
    };
    println!(
        "adapt: accuracy {trained}%, {slipped}% after the slip, {adapted}% adapted; largest gap to the host's losses {gap:.6}"
    );
    ensure!(slipped < 70.0 && adapted > 88.0, "the accuracy did not fall and recover");
    let in_use = values(&board, "in use");
    ensure!(
        in_use.len() == losses.len() && in_use.iter().all(|usage| *usage == in_use[0]),
        "memory grew: {in_use:?}"
    );
    ensure!(
        values(&board, "peak") == values(&host, "peak"),
        "the host's figure for memory is not the board's"
    );
    Ok(())
}
