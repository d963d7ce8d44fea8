//! Runs firmware on a board under QEMU.

use super::Board;
use anyhow::{Context, Result, bail, ensure};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::Duration;

impl Board {
    /// Checks that QEMU is installed, and is new enough to have this board.
    pub fn check_emulator(&self) -> Result<()> {
        let listing = Command::new(self.emulator).args(["-M", "help"]).output();
        let listing = listing.ok().with_context(|| self.how_to_install())?.stdout;
        let machine = self.machine.split(' ').nth(1).unwrap_or_default();
        ensure!(
            String::from_utf8_lossy(&listing).split_whitespace().any(|word| word == machine),
            "{} does not list the machine {machine}: install QEMU 7.2 or later",
            self.emulator
        );
        Ok(())
    }

    fn how_to_install(&self) -> String {
        let name = self.emulator;
        let package = if name.ends_with("arm") { name } else { "qemu-system-misc" };
        format!(
            "could not start {name}: install QEMU, with `apt install {package}` on Debian or Ubuntu, or `brew install qemu` on macOS"
        )
    }

    /// Starts `firmware`, which sees the files in `folder`.
    pub fn start(&self, firmware: &Path, folder: &Path) -> Result<Running> {
        let mut command = Command::new(self.emulator);
        command
            .args(self.machine.split(' '))
            .args("-display none -serial none -monitor none".split(' '));
        if self.is_counting {
            command.args(["-icount", &format!("shift={}", self.clock.0)]);
        }
        command.args(["-semihosting-config", "enable=on,target=native", "-kernel"]).arg(firmware);
        let started =
            command.current_dir(folder).stdin(Stdio::null()).stdout(Stdio::piped()).spawn();
        let mut process = started.with_context(|| self.how_to_install())?;
        let (output, (sender, lines)) =
            (process.stdout.take().context("QEMU has no output")?, channel());
        std::thread::spawn(move || {
            let mut lines = BufReader::new(output).split(b'\n').map_while(Result::ok);
            lines.try_for_each(|line| sender.send(String::from_utf8_lossy(&line).into_owned()))
        });
        Ok(Running { process, lines })
    }

    /// All that `firmware` prints. It sees the files in `folder`, and must exit with success.
    pub fn output_in(&self, firmware: &Path, folder: &Path) -> Result<String> {
        self.watch(firmware, folder, &mut |_| {})
    }

    /// As [`output_in`](Self::output_in), and it shows each line to `see` as that comes.
    pub(super) fn watch(
        &self,
        firmware: &Path,
        folder: &Path,
        see: &mut dyn FnMut(&str),
    ) -> Result<String> {
        let (mut running, mut text) = (self.start(firmware, folder)?, String::new());
        loop {
            match running.line().inspect(|line| see(line)) {
                Ok(line) => text += &(line + "\n"),
                Err(Silence::Exited { is_success: true }) => return Ok(text),
                Err(silence) if text.trim().is_empty() => bail!("{silence}"),
                Err(silence) => bail!("{silence} after printing: {text}"),
            }
        }
    }
}

pub struct Running {
    process: Child,
    lines: Receiver<String>,
}

/// Why there is no next line.
pub enum Silence {
    Exited { is_success: bool },
    Hung,
}

impl std::fmt::Display for Silence {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if let Self::Hung = self {
            "the firmware hung"
        } else {
            "the firmware panicked or faulted"
        })
    }
}

impl Running {
    fn line(&mut self) -> Result<String, Silence> {
        self.line_within(Duration::from_secs(120))
    }

    pub fn line_within(&mut self, patience: Duration) -> Result<String, Silence> {
        self.lines.recv_timeout(patience).map_err(|error| match error {
            RecvTimeoutError::Timeout => Silence::Hung,
            RecvTimeoutError::Disconnected => Silence::Exited {
                is_success: self.process.wait().is_ok_and(|status| status.success()),
            },
        })
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
