//! The memory plan: buffers that are never needed at the same time share a slot.

use crate::program::Schedule;

/// A piece of memory for one buffer at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot {
    /// The floats of one sample in the longest of its buffers.
    pub len: usize,
    pub lifetime: Lifetime,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lifetime {
    /// Its buffers are written and read within one phase, so it needs room only for the samples that are under way.
    Phase,
    /// Its buffers pass from one phase to another, so it needs room for the whole batch.
    Batch,
}

/// When something happens. Loading the input and working out the loss each count as a phase.
#[derive(Clone, Copy, Default)]
struct Moment {
    phase: usize,
    instruction: usize,
}

/// The first and the last use of a buffer.
#[derive(Clone, Copy)]
struct Uses {
    first: Moment,
    last: Moment,
}

impl Uses {
    fn lifetime(self) -> Lifetime {
        if self.first.phase == self.last.phase { Lifetime::Phase } else { Lifetime::Batch }
    }

    /// Whether this buffer's slot is free again when the `later` one is written.
    fn ends_before(self, later: Self) -> bool {
        match self.lifetime() {
            Lifetime::Phase => self.last.instruction < later.first.instruction,
            // Within a phase, some samples may be at its end before others have begun it.
            Lifetime::Batch => self.last.phase < later.first.phase,
        }
    }
}

/// The uses of each buffer.
fn uses(schedule: &Schedule) -> Vec<Uses> {
    let mut uses: Vec<Option<Uses>> = vec![None; schedule.buffers.len()];
    let mut now = Moment::default();
    let mut note_phase = |instructions: Vec<Vec<usize>>| {
        now.phase += 1;
        for buffers in instructions {
            now.instruction += 1;
            for buffer in buffers {
                uses[buffer].get_or_insert(Uses { first: now, last: now }).last = now;
            }
        }
    };
    let buffers_of = |phase: &crate::Phase| -> Vec<Vec<usize>> {
        phase.iter().map(|step| step.reads.iter().chain(step.writes.iter().flatten()).copied().collect()).collect()
    };
    let of_loss = || vec![vec![schedule.scores, schedule.score_gradient]];
    note_phase(vec![vec![schedule.input]]);
    schedule.forward.iter().map(buffers_of).for_each(&mut note_phase);
    note_phase(of_loss());
    schedule.backward.iter().map(buffers_of).for_each(&mut note_phase);
    // These stay readable after the step, and so have room for the whole batch even if no instruction reads them.
    note_phase(vec![vec![schedule.input, schedule.scores, schedule.score_gradient]]);
    uses.into_iter().map(|uses| uses.expect("every buffer is written")).collect()
}

/// Gives each buffer a slot. Buffers are numbered in the order in which they are written.
pub(crate) fn plan(schedule: &mut Schedule) {
    let uses = uses(schedule);
    // The uses of the latest buffer in each slot.
    let mut occupants: Vec<Uses> = Vec::new();
    let slots = &mut schedule.slots;
    for (buffer, own) in schedule.buffers.iter_mut().zip(uses) {
        let is_free = |&slot: &usize| slots[slot].lifetime == own.lifetime() && occupants[slot].ends_before(own);
        // The slot that was used last is the likeliest to be in the cache. One of a very different size would be wasted.
        let is_similar = |&slot: &usize| slots[slot].len <= 8 * buffer.len && buffer.len <= 8 * slots[slot].len;
        let latest =
            (0..slots.len()).filter(is_free).filter(is_similar).max_by_key(|&slot| occupants[slot].last.instruction);
        buffer.slot = latest.unwrap_or(slots.len());
        if latest.is_none() {
            slots.push(Slot { len: 0, lifetime: own.lifetime() });
            occupants.push(own);
        }
        slots[buffer.slot].len = slots[buffer.slot].len.max(buffer.len);
        occupants[buffer.slot] = own;
    }
}
