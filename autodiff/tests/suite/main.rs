//! Tests of the layers, the optimisers, saved state and the arena, through the public API.

mod arena_atomic;
mod arena_limits;
mod arena_memory;
mod arena_programs;
mod calls;
mod derive;
mod extremes;
mod layers;
mod optimizers;
mod pytorch;
mod state;
mod structures;
mod support;
mod training;
