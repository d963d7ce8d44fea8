//! Outcomes, by suite and by where they ran.

use crate::board::{HELIUM, M33_WITHOUT_DSP};
use anyhow::{Result, ensure};
use keepdim_conformance::{Outcome, Tally};

#[derive(Default)]
pub struct Report {
    cells: Vec<Cell>,
}

pub struct Cell {
    suite: String,
    place: &'static str,
    pub tally: Tally,
    is_silent: bool,
}

impl Cell {
    /// A cell that only counts, for failures that are expected.
    pub fn silent() -> Self {
        Self { suite: String::new(), place: "", tally: Tally::default(), is_silent: true }
    }

    pub fn record(&mut self, name: &str, outcome: &Outcome) {
        match outcome {
            Outcome::Passed => self.tally.passed += 1,
            Outcome::Failed(why) => self.fail(name, why.as_str()),
            Outcome::Unsupported(what) => self.fail(name, &format!("{what} is unsupported")),
            Outcome::Skipped(why) => self.fail(name, &format!("a host skipped it: {why}")),
            other => self.fail(name, &format!("{other:?}")),
        }
    }

    pub fn check(&mut self, name: &str, result: Result<()>) {
        match result {
            Ok(()) => self.tally.passed += 1,
            Err(error) => self.fail(name, &format!("{error:#}")),
        }
    }

    pub fn fail(&mut self, name: &str, why: &str) {
        if !self.is_silent {
            println!("FAILED {name} ({}): {why}", self.place);
        }
        self.tally.failed += 1;
    }

    pub fn skip(&mut self, name: &str, why: &str) {
        println!("skipped {name} ({}): {why}", self.place);
        self.tally.skipped += 1;
    }
}

impl Report {
    /// Starts the outcomes of one suite in one place.
    pub fn cell(&mut self, suite: &str, place: &'static str) -> &mut Cell {
        self.cells.push(Cell {
            suite: suite.into(),
            place,
            tally: Tally::default(),
            is_silent: false,
        });
        self.cells.last_mut().expect("a cell was just added")
    }

    pub fn append(&mut self, other: Self) {
        self.cells.extend(other.cells);
    }

    fn distinct(&self, key: fn(&Cell) -> &str) -> Vec<&str> {
        let is_first = |&(position, name): &(usize, &str)| {
            self.cells[..position].iter().all(|cell| key(cell) != name)
        };
        self.cells.iter().map(key).enumerate().filter(is_first).map(|(_, name)| name).collect()
    }

    /// Prints the table of suite by target. A suite in which nothing passed counts as a failure.
    pub fn print_table(&mut self) {
        for cell in self.cells.iter_mut().filter(|cell| cell.tally.passed + cell.tally.failed == 0)
        {
            cell.fail(&cell.suite.clone(), "nothing passed");
        }
        let places = self.distinct(|cell| cell.place);
        let print_row = |first: &str, cells: &mut dyn Iterator<Item = String>| {
            println!("{first:<20}{}", cells.map(|cell| format!("{cell:>14}")).collect::<String>());
        };
        println!();
        let title = |place: &&str| match *place {
            _ if *place == M33_WITHOUT_DSP.triple => "M33, no DSP".into(),
            cpu if cpu == HELIUM.name() => "M55, Helium".into(),
            triple => triple.split('-').next().unwrap_or(triple).into(),
        };
        print_row("passed/failed/skipped", &mut places.iter().map(title));
        for suite in self.distinct(|cell| &cell.suite) {
            let text = |place: &&str| match self
                .cells
                .iter()
                .find(|cell| cell.suite == suite && cell.place == *place)
            {
                Some(Cell { tally, .. }) => {
                    format!("{}/{}/{}", tally.passed, tally.failed, tally.skipped)
                }
                None => "-".into(),
            };
            print_row(&format!("{suite:<21}"), &mut places.iter().map(text));
        }
        println!();
    }

    pub fn finish(self) -> Result<()> {
        let mut total = Tally::default();
        self.cells.iter().for_each(|cell| total += cell.tally);
        println!("{total}");
        ensure!(
            total.is_success(),
            if total.failed > 0 { "some cases failed" } else { "no case passed" }
        );
        Ok(())
    }
}
