//! The answer to the question whether a pod still lives.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Life {
    Alive,
    /// The pod is proved dead. The text gives the proof.
    Dead(&'static str),
    /// Nothing can be proved. The text says why.
    Unknown(&'static str),
}

impl Life {
    /// The answer when a query to the kernel failed.
    pub const UNASKED: Life = Life::Unknown("the kernel could not be asked");

    pub fn is_dead(self) -> bool {
        matches!(self, Life::Dead(_))
    }
}
