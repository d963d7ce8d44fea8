//! Reading and saving files, against samples that Python wrote.

mod checkpoints;
mod models;
mod reading;
mod refusals;
mod saving;
mod shards;
mod support;
