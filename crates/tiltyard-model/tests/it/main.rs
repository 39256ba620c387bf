//! The small scopes hold, and do not once a guard is taken out.

use clap::ValueEnum;
use tiltyard_model::{Guard, Size, check_all};

#[test]
fn every_property_holds_and_every_case_comes_up() {
    for report in check_all(Size::Small, None) {
        assert!(report.violation.is_none() && report.unreached.is_empty(), "{report}");
    }
}

#[test]
fn each_guard_is_missed() {
    for guard in Guard::value_variants() {
        let is_missed = check_all(Size::Small, Some(*guard)).any(|report| report.violation.is_some());
        assert!(is_missed, "{guard:?} makes no difference");
    }
}
