//! One entry's part of a plan.

/// An entry before and after. `None` is an entry that does not exist.
#[derive(Clone, Debug, PartialEq)]
pub struct Step<T> {
    pub before: Option<T>,
    pub after: Option<T>,
}

impl<T: PartialEq> Step<T> {
    pub fn changes(&self) -> bool {
        self.before != self.after
    }
}
