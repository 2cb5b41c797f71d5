//! What can go wrong with one request.

use crate::dice::Dice;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    DeathBefore,
    DeathAfter,
    /// The process stands still until it is woken, which may be days later.
    SuspensionBefore,
    SuspensionAfter,
    Error,
    /// This request fails, and so do the process's others for a moment.
    Throttling,
    Slowness,
    /// It takes effect, and reports an error.
    LostReply,
    /// It reports a timeout, and takes effect later.
    LateArrival,
    /// A conditional write takes effect, is sent again, and loses to itself.
    FalseConflict,
    /// A claim or a note is not stored, or not removed, and the sender is told that it was.
    LostHint,
}

impl Fault {
    pub const ALL: [Self; 11] = [
        Self::DeathBefore,
        Self::DeathAfter,
        Self::SuspensionBefore,
        Self::SuspensionAfter,
        Self::Error,
        Self::Throttling,
        Self::Slowness,
        Self::LostReply,
        Self::LateArrival,
        Self::FalseConflict,
        Self::LostHint,
    ];
}

/// The faults that occur, and how often. The default has none.
#[derive(Clone, Debug, Default)]
pub struct Weather {
    faults: Vec<Fault>,
    /// One request in so many meets a fault.
    odds: usize,
}

impl Weather {
    /// Each history leaves some faults out, so that the others reach deeper.
    pub fn draw(dice: &Dice) -> Self {
        let faults = Fault::ALL.into_iter().filter(|_| !dice.one_in(3)).collect();
        Self { faults, odds: dice.pick(&[30, 60, 120]) }
    }

    /// Most faults that matter are at a commit, so `weight` makes them likelier there.
    pub(super) fn strike(&self, dice: &Dice, weight: usize) -> Option<Fault> {
        let strikes = !self.faults.is_empty() && dice.index(self.odds) < weight;
        strikes.then(|| dice.pick(&self.faults))
    }

    pub(super) fn has(&self, fault: Fault) -> bool {
        self.faults.contains(&fault)
    }
}
