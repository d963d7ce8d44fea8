//! The modes that run in this process.

use super::{Report, Suite};
use keepdim::arena::{AllDTypes, Arena, Tables, Training};
use keepdim_conformance::Cases;

pub fn eager(suites: &[Suite], report: &mut Report) {
    for suite in suites {
        let cell = report.cell(&suite.name, "eager");
        for case in Cases::new(&suite.stream) {
            cell.record(case.name().as_str(), &case.run::<keepdim::Dyn>(&Default::default()));
        }
    }
}

pub fn arena(suites: &[Suite], report: &mut Report) {
    // The system maps only the pages that a case touches.
    let mut bytes = vec![0; 1 << 30];
    for suite in suites {
        let cell = report.cell(&suite.name, "arena");
        for case in Cases::new(&suite.stream) {
            let mut tables = Box::new(Tables::<_, 2000, 2000>::new());
            let arena = Arena::<Training, AllDTypes>::new(&mut bytes, &mut tables);
            let (empty, outcome) = (arena.usage(), case.run(&arena.device()));
            if arena.usage() == empty {
                cell.record(case.name().as_str(), &outcome);
            } else {
                cell.fail(case.name().as_str(), &format!("it leaked {:?}", arena.usage()));
            }
        }
    }
}
