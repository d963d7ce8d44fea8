//! Runs the program of a loop over one thread's part of it, a tile at a time.

use super::bands::LARGE;
use super::nest::{Indices, tile_at};
use super::program::{Call, Instruction, MOST_LINKS, Place, Work};
use super::tiled::TiledLoop;
use super::totals::{Totals, picks_at};
use super::{Buffers, blame};
use crate::cpu::kernel;
use crate::loops::{Action, Slot};
use crate::storage::Buffer;
use crate::{DType, Error, ErrorKind, Type};
use bytemuck::{Pod, cast_slice, cast_slice_mut};
use keepdim_autodiff::__private::{floats, movable, ordered};
use keepdim_autodiff::backend::{self, MAX_INPUTS, Source};
use keepdim_kernels::Float;
use keepdim_kernels::fused::{self, End, Grid, Link, Lookahead, Opcode, Plane, Room, Tile};
use keepdim_shape::{Layout, Shape};
use std::mem::replace;
use std::ops::Range;

/// The part of a buffer from element `start` on.
#[derive(Clone, Copy)]
pub(super) struct Excerpt<'a> {
    pub bytes: &'a [u8],
    pub start: usize,
}

/// What instructions read.
struct Reader<'a> {
    tiled: &'a TiledLoop,
    /// The buffer of each load, and where the first tile of the current block is in that.
    loads: Vec<(&'a [u8], Grid)>,
    /// The rows from there to the current tile.
    row: usize,
    registers: Vec<&'a mut [u8]>,
    /// Where the current tile starts, and its size.
    indices: Indices,
    tile: Tile,
}

/// What a loop keeps from one band to the next.
pub(super) struct Workspace<'p> {
    tiled: &'p TiledLoop,
    /// The register file, and the bytes from one register to the next.
    file: (Buffer, usize),
    /// Where a chain puts its running value while it calls a function such as `exp`.
    spill: Buffer,
    pub totals: Vec<Totals<'p>>,
    /// The positions of the previous band on the axis of the cut.
    band: Range<usize>,
}

/// The memory of one band of a loop.
pub(super) struct Band<'a, 'o> {
    pub number: usize,
    pub buffers: &'a Buffers,
    /// The elements of a slot. If the same step makes them, they are only this band's.
    pub source: &'a dyn Fn(Slot) -> Excerpt<'a>,
    /// Its run of each stored result.
    pub runs: &'a mut [&'o mut [u8]],
    /// The element of a result at which that run starts.
    pub start: &'a dyn Fn(usize) -> usize,
    /// The queue of memory to prefetch.
    pub ahead: &'a mut Lookahead,
    /// Whether `ahead` already has the next band. If not, it gets one tile after another.
    pub is_prefetched: bool,
}

struct Machine<'a, 'p, 'o> {
    reader: Reader<'a>,
    band: Band<'a, 'o>,
    spill: &'a mut [u8],
    totals: &'a mut [Totals<'p>],
}

impl<'p> Workspace<'p> {
    pub fn new(tiled: &'p TiledLoop) -> Result<Self, Error> {
        let TiledLoop { nest, program, .. } = tiled;
        // The extra line keeps registers from falling on the same sets of the cache.
        let register =
            (nest.tile[0] * nest.tile[1] * program.element_bytes).next_multiple_of(64) + 64;
        let file = (Buffer::new(program.registers * register)?, register);
        let spill = Buffer::new(fused::SPILL * size_of::<f64>())?;
        Ok(Self { tiled, file, spill, totals: Vec::new(), band: 0..0 })
    }

    /// Runs `band`. Totals that reduce the axis of the cut carry on from the previous band.
    pub fn run(&mut self, band: Band<'_, '_>) -> Result<(), Error> {
        let (tiled, nest) = (self.tiled, &self.tiled.nest);
        let (axis, range, rank) = (nest.cut.axis, nest.cut.range(band.number), nest.rank());
        let start = range.start;
        let (mut firsts, mut sizes) = (Indices::default(), Indices::default());
        sizes[..rank].copy_from_slice(&nest.sizes);
        (firsts[axis], sizes[axis]) = (start, range.len());
        let is_resized = replace(&mut self.band, range).len() != sizes[axis];
        for (position, sink) in tiled.sinks.iter().enumerate() {
            if position == self.totals.len() {
                self.totals.push(Totals::new(sink, nest, &sizes[..rank])?);
            } else if matches!(sink.action, Action::Store) || sink.reduces(axis) {
                continue;
            } else if is_resized {
                self.totals[position] = Totals::new(sink, nest, &sizes[..rank])?;
            }
            self.totals[position].restart(start);
        }
        let registers = self.file.0.chunks_mut(self.file.1).collect();
        let loads = Vec::with_capacity(tiled.program.loads.len());
        let reader = Reader { tiled, loads, row: 0, registers, indices: firsts, tile: nest.tile };
        let Band { number, buffers, source, runs, start, ahead, is_prefetched } = band;
        let source = &|slot| source(slot);
        let band = Band { number, buffers, source, runs, start, ahead, is_prefetched };
        let mut machine =
            Machine { reader, band, spill: &mut self.spill, totals: &mut self.totals };

        let range = |axis: usize| firsts[axis]..firsts[axis] + sizes[axis];
        let (rows, columns) = (range(rank - 2), range(rank - 1));
        loop {
            for first in rows.clone().step_by(nest.block()) {
                for column in columns.clone().step_by(nest.tile[1]) {
                    let len = nest.tile[1].min(columns.end - column);
                    machine.block(first..rows.end.min(first + nest.block()), column, len)?;
                }
            }
            let indices = &mut machine.reader.indices;
            let Some(axis) = (0..rank - 2).rfind(|&axis| indices[axis] + 1 < range(axis).end)
            else {
                return Ok(());
            };
            indices[axis] += 1;
            (axis + 1..rank - 2).for_each(|inner| indices[inner] = firsts[inner]);
        }
    }
}

impl Machine<'_, '_, '_> {
    /// Runs some rows over `len` columns, so that what they all read stays in the cache.
    fn block(&mut self, rows: Range<usize>, column: usize, len: usize) -> Result<(), Error> {
        let tiled = self.reader.tiled;
        let (rank, most) = (tiled.nest.rank(), tiled.nest.tile[0]);
        (self.reader.indices[rank - 2], self.reader.indices[rank - 1]) = (rows.start, column);
        self.reader.loads.clear();
        for (slot, at) in &tiled.program.loads {
            let (source, grid) =
                ((self.band.source)(*slot), tile_at(at, &self.reader.indices, rank));
            self.reader
                .loads
                .push((source.bytes, Grid { start: grid.start - source.start, ..grid }));
        }
        for row in rows.clone().step_by(most) {
            (self.reader.indices[rank - 2], self.reader.row) = (row, row - rows.start);
            self.reader.tile = [most.min(rows.end - row), len];
            if !self.band.is_prefetched {
                self.prefetch_tile();
            }
            for instruction in &tiled.program.instructions {
                if let Work::Chain(opcodes) = &instruction.work {
                    floats!(instruction.dtype, T => self.chain::<T>(opcodes, instruction));
                    continue;
                }
                if !matches!(instruction.work, Work::Function(_)) {
                    self.band.ahead.advance(self.reader.tile[0] * len);
                }
                match instruction.to {
                    Place::Register(register) => {
                        let out = std::mem::take(&mut self.reader.registers[register]);
                        self.reader.fill(instruction, out, self.band.buffers, self.band.ahead)?;
                        self.reader.registers[register] = out;
                    }
                    Place::Sink(sink) => self.drain(instruction, sink),
                    _ => {}
                }
            }
        }
        let tile = [most.min(rows.len()), len];
        self.totals.iter_mut().for_each(|totals| totals.flush(&self.reader.indices, tile, true));
        Ok(())
    }

    /// Prefetches the next tile of each large buffer that is read or written in long runs.
    fn prefetch_tile(&mut self) {
        let (tiled, tile) = (self.reader.tiled, self.reader.tile);
        self.band.ahead.clear();
        for &load in &tiled.prefetched_loads {
            let (bytes, grid) = self.reader.find(Place::Memory(load));
            prefetch(self.band.ahead, bytes, grid, tile, tiled.program.load_bytes[load]);
        }
        for (position, sink) in tiled.sinks.iter().enumerate() {
            let size = sink.dtype.bytes();
            if tiled.counts[sink.output] * size >= LARGE
                && !tiled.bypasses_cache[sink.output]
                && let Some((run, to @ Grid { strides: [_, 1], .. })) = self.stored(position)
            {
                prefetch(self.band.ahead, self.band.runs[run], to, tile, size);
            }
        }
        self.band.ahead.spread(tile[0] * tile[1] * tiled.program.instructions.len());
    }

    /// Where the tile goes, if the sink at `position` stores it: which run, and where in that.
    fn stored(&self, position: usize) -> Option<(usize, Grid)> {
        let Reader { tiled, indices, .. } = &self.reader;
        let sink =
            Some(&tiled.sinks[position]).filter(|sink| matches!(sink.action, Action::Store))?;
        let to = tile_at(&sink.place, indices, tiled.nest.rank());
        Some((sink.output, Grid { start: to.start - (self.band.start)(sink.output), ..to }))
    }

    fn chain<T: Float + Pod>(
        &mut self,
        opcodes: &[Opcode],
        &Instruction { ref reads, to, sums, .. }: &Instruction,
    ) {
        let (nest, tile) = (&self.reader.tiled.nest, self.reader.tile);
        let stored = if let Place::Sink(sink) = to { self.stored(sink) } else { None };
        let Self { reader, totals, band, spill } = self;
        let is_streamed = stored.is_some_and(|(run, _)| reader.tiled.bypasses_cache[run]);
        let mut row_sums = sums.map(|sink| std::mem::take(&mut totals[sink].recent));
        let mut register = if let Place::Register(register) = to {
            std::mem::take(&mut reader.registers[register])
        } else {
            &mut []
        };
        let (rows, (adds, pitch)): (&mut [T], _) = match (to, stored) {
            (_, Some((run, to))) => {
                (&mut cast_slice_mut(band.runs[run])[to.start..], (false, to.strides[0] as usize))
            }
            (Place::Sink(sink), _) => {
                let across = totals[sink].recent_layout(tile);
                (cast_slice_mut(&mut totals[sink].recent), across)
            }
            (Place::Register(_), _) => (cast_slice_mut(register), (false, tile[1])),
            _ => (&mut [], (false, 0)),
        };
        let mut end = End {
            rows,
            pitch,
            adds,
            is_streamed,
            sums: row_sums.as_deref_mut().map_or(&mut [], cast_slice_mut),
        };
        reader.chain(
            opcodes,
            reads,
            if sums.is_some() { tile } else { nest.flattened(tile) },
            &mut end,
            &mut Room { spill: cast_slice_mut(spill), ahead: band.ahead },
        );
        match to {
            Place::Register(number) => std::mem::swap(&mut reader.registers[number], &mut register),
            Place::Sink(sink) => totals[sink].flush(&reader.indices, tile, false),
            _ => {}
        }
        if let Some((sink, recent)) = sums.zip(row_sums) {
            totals[sink].recent = recent;
            totals[sink].flush(&reader.indices, tile, false);
        }
    }

    /// Moves a tile into a sink.
    fn drain(&mut self, &Instruction { dtype, ref reads, .. }: &Instruction, sink: usize) {
        let reader = &self.reader;
        match self.stored(sink) {
            Some((run, to)) => reader.copy(reads[0], dtype, self.band.runs[run], to),
            None if matches!(reader.tiled.sinks[sink].action, Action::ExpSum) => {
                floats!(dtype, T => self.totals[sink].add_powers::<T>(reader.plane(reads[0]), &reader.indices, reader.tile))
            }
            None => {
                ordered!(dtype, T => self.totals[sink].add::<T>(reader.plane(reads[0]), &reader.indices, reader.tile, self.band.buffers))
            }
        }
    }
}

impl Reader<'_> {
    #[inline(always)]
    fn find(&self, place: Place) -> (&[u8], Grid) {
        match place {
            Place::Memory(load) => {
                let (bytes, grid) = self.loads[load];
                (
                    bytes,
                    Grid {
                        start: grid.start.wrapping_add_signed(self.row as isize * grid.strides[0]),
                        ..grid
                    },
                )
            }
            Place::Register(register) => (self.registers[register], Grid::dense(self.tile[1])),
            Place::Nowhere | Place::Sink(_) => (&[], Grid::dense(0)),
        }
    }

    #[inline(always)]
    fn plane<T: Pod>(&self, place: Place) -> Plane<'_, T> {
        let (bytes, Grid { start, strides: [pitch, stride] }) = self.find(place);
        Plane { data: &cast_slice(bytes)[start..], pitch: pitch as usize, is_scalar: stride == 0 }
    }

    fn copy(&self, place: Place, dtype: DType, out: &mut [u8], to: Grid) {
        let (bytes, from) = self.find(place);
        movable!(dtype, T => fused::copy::<T>(cast_slice(bytes), from, cast_slice_mut(out), to, self.tile));
    }

    fn chain<T: Float + Pod>(
        &self,
        opcodes: &[Opcode],
        reads: &[Place],
        tile: Tile,
        end: &mut End<'_, T>,
        room: &mut Room<'_, T>,
    ) {
        let mut links = heapless::Vec::<_, MOST_LINKS>::new();
        for (&opcode, &[p, q]) in opcodes.iter().zip(reads.as_chunks().0) {
            // Filling it in place avoids a copy, whose wide loads would wait for these stores.
            let _ = links.push(
                const { Link::<T> { opcode: Opcode::Load, p: Plane::EMPTY, q: Plane::EMPTY } },
            );
            if let Some(link) = links.last_mut() {
                link.opcode = opcode;
                for (plane, place) in [(&mut link.p, p), (&mut link.q, q)] {
                    if place != Place::Nowhere {
                        *plane = self.plane(place);
                    }
                }
            }
        }
        fused::chain(&links, tile, end, room);
    }

    /// Runs an instruction that is no chain, and whose result goes to the register `out`.
    fn fill(
        &self,
        instruction: &Instruction,
        out: &mut [u8],
        buffers: &Buffers,
        ahead: &mut Lookahead,
    ) -> Result<(), Error> {
        let Instruction { work, dtype, reads, .. } = instruction;
        let rank = self.tiled.nest.rank();
        match work {
            Work::Move | Work::Chain(_) => {
                self.copy(reads[0], *dtype, out, Grid::dense(self.tile[1]))
            }
            Work::Function(opcode) => {
                floats!(dtype, T => opcode.map::<T>(self.plane(reads[0]), self.tile, cast_slice_mut(out), ahead))
            }
            Work::Scatter(parts) => {
                let (picks, values) = (picks_at(&parts.0, buffers, &self.indices, rank), &parts.1);
                let (first, bytes) =
                    (tile_at(&values.first, &self.indices, rank), buffers.bytes(values.slot));
                ordered!(dtype, T => fused::scatter::<T>(cast_slice(bytes), first, values.stride, &picks, self.tile, cast_slice_mut(out)));
            }
            Work::Call(call) => self
                .call(call, reads, *dtype, out, buffers)
                .map_err(|kind| blame(kind, call.function.caller))?,
        }
        Ok(())
    }

    /// Evaluates any elementwise primitive on the tile, as eager code would on an array.
    fn call(
        &self,
        call: &Call,
        reads: &[Place],
        dtype: DType,
        out: &mut [u8],
        buffers: &Buffers,
    ) -> Result<(), ErrorKind> {
        let ty = Type::new(dtype, Shape::new(self.tile)?);
        let mut operands = heapless::Vec::<_, MAX_INPUTS>::new();
        for (&place, &dtype) in reads.iter().zip(&call.dtypes) {
            let (bytes, Grid { start, strides }) = self.find(place);
            let _ = operands.push((
                dtype,
                Layout::new(*ty.shape(), strides, start, usize::MAX)?,
                bytes,
            ));
        }
        let sources =
            operands.iter().map(|(dtype, layout, bytes)| Source::new(*dtype, layout, bytes));
        let sources: heapless::Vec<_, MAX_INPUTS> = sources
            .chain(call.function.constants.iter().map(|constants| buffers.source(constants)))
            .collect();
        kernel::run(
            &call.function.op,
            &mut backend::Call::new(&sources, &ty, &mut out[..ty.bytes()]),
        )
    }
}

/// Prefetches the tile after this one, whose rows are dense, and whose elements have this `size`.
fn prefetch(ahead: &mut Lookahead, bytes: &[u8], grid: Grid, [rows, len]: Tile, size: usize) {
    let pitch = grid.strides[0] as usize;
    let next = grid.start + if pitch == 0 { len } else { rows * pitch };
    let (rows, len) = if pitch == len { (1, rows * len) } else { (rows, len) };
    for start in (0..rows).map(|row| next + row * pitch) {
        ahead.push(bytes, start * size..(start + len) * size);
    }
}
