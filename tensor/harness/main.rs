//! Runs exported modules on the samples in the host's file `inputs`, which has a count before those
//! of each module. It writes `outputs` there, and three words for each run in `measures`: the ticks
//! of the counter, the bytes of stack, and the bytes of output.
//!
//! `modules.rs` has the modules, and a call of `jobs!` that lists their fields, any hook, and perhaps a method to call
//! before each sample. Only the hook formats text, so that a module is charged for all the code that it needs.

#![no_std]
#![no_main]

mod meter;
mod runtime;

use core::hint::black_box;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
use keepdim_kernels::planned::Event;
use semihosting::fs::File;
use semihosting::io::{Read, Write, stdout};
use semihosting::process::exit;

macro_rules! jobs {
    ($($module:ident: [$($input:ident),*] [$($output:ident),*] ($($hook:ident)?) $($before:ident)?;)*) => {
        fn run_jobs(host: &mut Host) -> Option<()> {$({
            static mut MODEL: $module::Model = $module::Model::new();
            // SAFETY: this runs once, and nothing else can name the static.
            let model = unsafe { (&raw mut MODEL).as_mut() }?;
            for _ in 0..host.count()? {
                $(model.$before();)?
                let inputs = model.inputs();
                $(host.inputs.read_exact(bytemuck::cast_slice_mut(inputs.$input)).ok()?;)*
                let (outputs, measures) = meter::measure(|| black_box(&mut *model).run($(&mut $hook)?).ok());
                let outputs = outputs?;
                host.write(measures, &[$(bytemuck::cast_slice(outputs.$output)),*])?;
            }
        })*
            Some(())
        }
    };
}

include!("modules.rs");

struct Host {
    inputs: File,
    outputs: File,
    measures: File,
}

impl Host {
    fn open() -> Option<Self> {
        let (outputs, measures) = (File::create(c"outputs").ok()?, File::create(c"measures").ok()?);
        Some(Self { inputs: File::open(c"inputs").ok()?, outputs, measures })
    }

    fn count(&mut self) -> Option<u32> {
        let mut count = [0; 4];
        self.inputs.read_exact(&mut count).ok().map(|()| u32::from_le_bytes(count))
    }

    #[inline(never)]
    fn write(&mut self, [ticks, stack]: [u32; 2], outputs: &[&[u8]]) -> Option<()> {
        let len = outputs.iter().map(|bytes| bytes.len() as u32).sum();
        self.measures.write_all(bytemuck::bytes_of(&[ticks, stack, len])).ok()?;
        outputs.iter().try_for_each(|bytes| self.outputs.write_all(bytes)).ok()?;
        // A line tells the host that this has not hung.
        stdout().ok()?.write_all(b"\n").ok()
    }
}

/// The hook that profiles a module. When a layer ends, it prints that one's number and its ticks.
#[allow(dead_code)]
fn time_layer(event: Event) {
    static BEGUN: AtomicU32 = AtomicU32::new(0);
    match event {
        Event::Begin(_) => BEGUN.store(meter::now(), Relaxed),
        Event::End(layer) => print_ticks(layer, meter::now().wrapping_sub(BEGUN.load(Relaxed))),
    }
}

/// It is apart from the hook, so that setting up its frame is not counted.
#[inline(never)]
fn print_ticks(layer: usize, ticks: u32) {
    semihosting::println!("{layer} {ticks}");
}

#[runtime::entry]
fn main() -> ! {
    meter::start();
    exit(Host::open().and_then(|mut host| run_jobs(&mut host)).is_none().into())
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    exit(1)
}
