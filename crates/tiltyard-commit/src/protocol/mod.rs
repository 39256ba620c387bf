//! The decisions that safety rests on, as pure functions. Other modules gather the facts and carry the verdicts out.

pub(crate) mod decide;
pub(crate) mod guard;
#[cfg(test)]
mod tests;
