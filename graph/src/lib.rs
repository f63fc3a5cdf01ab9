//! A model as a graph of a few primitives, and the program that trains it. This crate is internal to fedclock.
//!
//! A [`Graph`] says what a model computes for one sample. [`Program::new`] fuses its nodes into [`Stage`]s, derives the
//! backward pass, and plans the memory. The CPU and the CUDA back end both run that program.
#![doc(hidden)]

mod activation;
mod fusion;
mod graph;
mod memory;
mod op;
mod passes;
mod program;
mod window;

pub use activation::{Activation, Clamp, UsesFormulas, sigmoid, tanh};
pub use fusion::{FusedPool, Stage};
pub use graph::{Graph, Node, Role, Tensor, TensorId, ValueId};
pub use memory::{Lifetime, Slot};
pub use op::{Conv, Lstm, Norm, Op, Pool, Reduction, Scope, ZERO};
pub use program::{Action, Buffer, BufferId, Instruction, Phase, Program, Schedule};
pub use window::{Extent, Span, Window};
