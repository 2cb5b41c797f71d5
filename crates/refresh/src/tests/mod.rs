mod definitions;
mod faults;
mod groups;
mod property;
mod temporal;
mod world;
