//! Runs conformance cases in an arena, as it reads them from the host's file `cases`.

#![no_std]
#![no_main]

use core::cell::RefCell;
use keepdim_autodiff::DType;
use keepdim_autodiff::arena::{Arena, DTypes, Tables, Training};
use keepdim_board_checks::{entry, finish, report_panics, skipped};
use keepdim_conformance::{Cases, Outcome, Stream};
use semihosting::io::{Read, Seek, SeekFrom};
use semihosting::{fs::File, println};

enum AllButF64 {}

impl DTypes for AllButF64 {
    const DTYPES: &'static [DType] =
        &[DType::F32, DType::I32, DType::I64, DType::I8, DType::U8, DType::Bool];
}

/// The smallest board has 256 KiB, which this shares with the tables and the stack.
const BYTES: usize = 112 << 10;
const PAGE: usize = 512;

/// The host's file, through a few cached pages, since each call to the host is slow.
struct Paged(RefCell<(File, [Page; 8])>);

#[derive(Clone, Copy)]
struct Page {
    number: usize,
    len: usize,
    bytes: [u8; PAGE],
}

impl Stream for Paged {
    fn read(&self, offset: usize, out: &mut [u8]) -> bool {
        let (file, pages) = &mut *self.0.borrow_mut();
        for (offset, out) in (offset..).zip(out) {
            let (number, page) = (offset / PAGE, &mut pages[offset / PAGE % 8]);
            if page.number != number {
                file.seek(SeekFrom::Start((number * PAGE) as u64)).expect("the file is open");
                (page.number, page.len) = (number, file.read(&mut page.bytes).unwrap_or(0));
            }
            let Some(&byte) = page.bytes[..page.len].get(offset % PAGE) else { return false };
            *out = byte;
        }
        true
    }
}

report_panics!();

#[entry]
fn main() -> ! {
    let file = File::open(c"cases").expect("xtask writes `cases`");
    let stream =
        Paged(RefCell::new((file, [Page { number: usize::MAX, len: 0, bytes: [0; PAGE] }; 8])));
    let (mut bytes, mut tables) = ([0xa5; BYTES], Tables::<_, 256, 256>::new());
    let arena = Arena::<Training, AllButF64>::new(&mut bytes, &mut tables);
    let empty = arena.usage();
    for case in Cases::new(&stream).skip(skipped()) {
        println!("> {}", case.name());
        let outcome = case.run(&arena.device());
        assert_eq!(arena.usage(), empty, "the case leaked");
        arena.clear_error();
        match outcome {
            Outcome::Passed => println!("passed"),
            Outcome::Failed(why) => println!("failed {why}"),
            Outcome::Unsupported(what) => println!("failed {what} is unsupported"),
            Outcome::Skipped(why) => println!("skipped {why}"),
            _ => println!("failed the outcome is of an unknown kind"),
        }
    }
    finish()
}
