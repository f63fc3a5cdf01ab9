//! What lets a policy pick without a pass over the population.
//!
//! A [`Watch`] tells a policy whose availability has changed since its last request. The policy files those clients
//! anew in its own sets and rankings, and picks from these. None of it is stored in a checkpoint, since all of it
//! follows from the policy's state and from who is available.

mod groups;
mod ranking;
mod set;
mod tournament;
mod watch;

pub(crate) use groups::Groups;
pub(crate) use ranking::Ranking;
pub(crate) use set::ClientSet;
pub use tournament::Tournament;
pub(crate) use watch::Watch;
