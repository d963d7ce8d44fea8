//! Runs cases through export.
//!
//! A first pass exports each program, and keeps its arguments. The modules are compiled, a batch at a
//! time, into an executable that runs them. A second pass compares what that wrote with the cases.

use super::{Report, Suite};
use crate::shell::{self, cargo, target};
use anyhow::{Context, Result};
use keepdim::export::{Export, Port};
use keepdim::{Backend, Dyn, ErrorKind, Parameters, Tensor};
use keepdim_conformance::{Arguments, Arrays, Cases, Program};
use std::collections::{HashMap, VecDeque};
use std::fs;
use std::path::Path;

/// The bytes of source at which a batch ends. The compiler takes about 250 times that in memory.
const BATCH_BYTES: usize = 5 << 20;

/// Some modules, and the calls of them: for each, its module's number and its inputs' bytes.
#[derive(Default)]
pub struct Batch {
    numbers: HashMap<String, u32>,
    drivers: Vec<String>,
    calls: Vec<u8>,
    source_bytes: usize,
}

pub fn run(suites: &[Suite], report: &mut Report) -> Result<()> {
    let (mut batch, mut counts) = (Batch::default(), VecDeque::new());
    let (mut answers, folder) = (VecDeque::new(), target().join("exported"));
    for case in suites.iter().flat_map(|suite| Cases::new(&suite.stream)) {
        let mut count = 0;
        case.run_with::<Dyn>(&Default::default(), &mut |program, arguments| {
            if let Ok(export) = export(program, arguments) {
                batch.add(&export, arguments);
                count += 1;
            }
            program(arguments)
        });
        counts.push_back(count);
        if batch.source_bytes >= BATCH_BYTES {
            answers.extend(std::mem::take(&mut batch).run(&folder)?);
        }
    }
    answers.extend(batch.run(&folder)?);
    for suite in suites {
        let cell = report.cell(&suite.name, "export");
        for case in Cases::new(&suite.stream) {
            let (mut answers, mut problem) =
                (answers.drain(..counts.pop_front().unwrap_or(0)), None);
            let outcome = case.run_with::<Dyn>(&Default::default(), &mut |program, arguments| {
                results(program, arguments, &mut answers).unwrap_or_else(|why| {
                    problem = Some(why);
                    Default::default()
                })
            });
            match problem {
                Some(why) => cell.fail(case.name().as_str(), &why),
                None => cell.record(case.name().as_str(), &outcome),
            }
        }
    }
    Ok(())
}

fn export(
    program: &Program<'_, Dyn>,
    arguments: &Arguments<Dyn>,
) -> Result<Export, keepdim::export::Error> {
    Export::new(|arguments| Ok(program(arguments)), arguments)
}

/// The bytes of a module's outputs, or the text of its error.
pub type Answer = Result<Vec<u8>, String>;

/// The results of `program` as its module gave them. An error stands only if eager code has the same.
fn results(
    program: &Program<'_, Dyn>,
    arguments: &Arguments<Dyn>,
    answers: &mut dyn Iterator<Item = Answer>,
) -> Result<Arrays<Dyn>, String> {
    let answer = export(program, arguments).map_err(|error| error.to_string());
    let mut results = program(arguments);
    let bytes = match answer.and_then(|_| answers.next().ok_or("the module did not run")?) {
        Ok(bytes) => bytes,
        Err(text) => {
            let is_same = |result: &Tensor| {
                result.ty().is_err_and(|error| text.contains(&error.kind().to_string()))
            };
            return if results.iter().flatten().any(is_same) { Ok(results) } else { Err(text) };
        }
    };
    let (mut rest, mut outcome) = (&bytes[..], Ok(()));
    results.visit_mut(|_, result| match result.ty() {
        Ok(ty) => {
            let Some(part) = rest.split_off(..ty.bytes()) else {
                return outcome = Err("an output is missing".into());
            };
            let value =
                Dyn::upload(&Default::default(), &ty, &mut |bytes| bytes.copy_from_slice(part));
            *result = Tensor::from_value(
                value.unwrap_or_else(|kind| Dyn::fail(&Default::default(), kind.into())),
            );
        }
        Err(error) if *error.kind() == ErrorKind::NoGradient => {}
        Err(error) => outcome = Err(format!("the module ran, but eager code fails: {error}")),
    });
    outcome.map(|()| results)
}

impl Batch {
    pub fn add(&mut self, export: &Export, arguments: &impl Parameters<Backend = Dyn>) {
        // Modules that differ only in their comments are compiled once. Thousands of `Debug` impls
        // would only take time: `modules.rs` compiles some modules whole.
        let is_code =
            |line: &&str| !line.trim_start().starts_with("//") && *line != "#[derive(Debug)]";
        let code = export.source().lines().filter(is_code);
        let next = self.drivers.len() as u32;
        let code = code.collect::<Vec<_>>().join("\n");
        let (bytes, number) = (code.len(), *self.numbers.entry(code).or_insert(next));
        if number == next {
            self.source_bytes += bytes;
            self.drivers.push(driver(export));
        }
        self.calls.extend(number.to_le_bytes());
        arguments.visit(|_, argument| {
            let start = self.calls.len();
            self.calls.resize(start + argument.ty().map_or(0, |ty| ty.bytes()), 0);
            Dyn::download(argument.value(), 0, &mut self.calls[start..])
                .expect("a case's input has elements");
        });
    }

    pub fn run(self, folder: &Path) -> Result<VecDeque<Answer>> {
        let mut sources: Vec<_> = self.numbers.iter().collect();
        sources.sort_by_key(|&(_, number)| number);
        let (mut modules, mut table) = (String::new(), String::new());
        for ((source, number), driver) in sources.into_iter().zip(&self.drivers) {
            modules += &format!("mod m{number} {{\n{source}\n{driver}}}\n");
            table += &format!("m{number}::drive,\n");
        }
        fs::create_dir_all(folder)?;
        let (path, text) = (
            folder.join("modules.rs"),
            format!("{modules}const MODULES: &[Driver] = &[\n{table}];\n"),
        );
        if fs::read_to_string(&path).ok().as_ref() != Some(&text) {
            fs::write(&path, text)?;
        }
        fs::write(folder.join("calls"), &self.calls)?;
        let mut command = cargo("run --quiet --package keepdim-exported --");
        shell::run(command.arg(folder).env("KEEPDIM_MODULES", path))?;
        let bytes = fs::read(folder.join("answers"))?;
        let (mut rest, mut answers) = (&bytes[..], VecDeque::new());
        while let Some((&[is_ok, len @ ..], after)) = rest.split_first_chunk::<9>() {
            let (answer, after) = after
                .split_at_checked(u64::from_le_bytes(len) as usize)
                .context("the answers are cut short")?;
            answers.push_back(if is_ok == 1 {
                Ok(answer.to_vec())
            } else {
                Err(String::from_utf8_lossy(answer).into())
            });
            rest = after;
        }
        Ok(answers)
    }
}

/// The function that feeds a module from bytes. `xtask/exported/src/main.rs` has its helpers.
fn driver(export: &Export) -> String {
    let each = |ports: &[Port], statement: &dyn Fn(&str) -> String| {
        ports.iter().map(|port| statement(port.field())).collect::<String>()
    };
    let reads = each(export.inputs(), &|field| format!("crate::read(inputs.{field}, bytes);"));
    let writes = each(export.outputs(), &|field| format!("crate::write(outputs.{field}, out);"));
    // The type of each is inside the function that makes it.
    let function =
        |name: &&str| format!("&{}(),", name.rsplit_once("::").map_or(*name, |(maker, _)| maker));
    let functions: String = export.functions().iter().map(function).collect();
    format!(
        "#[allow(unused_variables)]
pub fn drive(bytes: &mut &[u8], out: &mut Vec<u8>) -> keepdim_kernels::Result {{
    let mut model = Model::new();
    model.words.fill(crate::JUNK);
    let inputs = model.inputs();
    {reads}
    let outputs = model.run({functions})?;
    {writes}
    Ok(())
}}
"
    )
}
