//! Shows how far long work has come, on standard error.

use crate::output;
use indicatif::{ProgressBar, ProgressStyle};
use std::sync::Mutex;
use std::time::{Duration, Instant};

/// A log has no room for a bar, and gets a line this often.
const INTERVAL: Duration = Duration::from_secs(2);

/// A function that takes the name of a stage, the samples done in it, and their total.
pub fn reporter() -> impl Fn(&str, usize, usize) + Send + Sync {
    let style = ProgressStyle::with_template("{msg:14} {bar:30} {pos}/{len} samples, {eta} left");
    let bar = ProgressBar::no_length().with_style(style.expect("the template is valid"));
    let (bar, last) =
        (bar.with_finish(indicatif::ProgressFinish::AndClear), Mutex::new(Instant::now()));
    move |stage, done, total| {
        if !bar.is_hidden() {
            if done == 1 {
                bar.reset();
            }
            bar.set_message(stage.to_owned());
            bar.set_length(total as u64);
            bar.set_position(done as u64);
        } else if let Some(mut last) = last.lock().ok().filter(|last| last.elapsed() >= INTERVAL) {
            output::tell(stage, format_args!("{done} of {total} samples"));
            *last = Instant::now();
        }
    }
}
