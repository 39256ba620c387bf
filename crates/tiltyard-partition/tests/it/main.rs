//! The rules of the specification, on values that other programs have worked out.

#![cfg(test)]

mod splitting;
mod terms;
mod transforms;
