mod cleanup;
mod fixture;
mod merging;
mod model;
mod packing;
mod races;
mod retention;
mod shuffling;
