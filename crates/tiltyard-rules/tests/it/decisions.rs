//! The pure decisions of the protocols.

use std::time::Duration;

use tiltyard_commit::protocol::decide::{Applied, Head, InSlot, Replay, Sent, Standing, Verdict};
use tiltyard_commit::protocol::records::{self, Obstacle, RollForward};
use tiltyard_commit::protocol::strays::{Suspect, follows_plainly};
use tiltyard_commit::protocol::{decide, guard};
use tiltyard_commit::{Attempt, Error, Subject};

#[test]
fn a_failed_write_is_in_doubt_unless_it_was_refused() {
    let attempt = |error, is_synchronous| decide::attempt(Err(error), is_synchronous);
    assert!(matches!(attempt(Error::already_exists(Subject::File, ""), false), Ok(Attempt::Taken)));
    assert!(matches!(attempt(Error::unavailable(""), false), Ok(Attempt::InDoubt(_))));
    assert!(attempt(Error::denied(""), false).is_err() && attempt(Error::storage(""), true).is_err());
    let facts = [(0, 0, false), (1, 0, false), (2, 1, false), (1, 1, false), (2, 2, false), (0, 0, true)];
    let no_effect = facts.map(|(sent, refused, is_synchronous)| decide::had_no_effect(sent, refused, is_synchronous));
    assert_eq!(no_effect, [false, false, false, true, true, true]);
}

#[test]
fn only_a_prompt_answer_on_a_table_that_allows_it_spares_reading_the_head() {
    for (millis, may_skip, expected) in [
        (249, true, [Some(Standing::Landed), Some(Standing::Lost), None]),
        (0, false, [None, None, None]),
        (250, true, [None, None, None]),
    ] {
        let standing = |slot| guard::standing_by_slot(slot, Duration::from_millis(millis), may_skip);
        assert_eq!([InSlot::Ours, InSlot::Another, InSlot::Nothing].map(standing), expected);
    }
    let reuses = [(124, false), (125, false), (0, true)];
    assert_eq!(
        reuses.map(|(age, strict)| guard::may_reuse_head(Duration::from_millis(age), strict)),
        [true, false, false]
    );
    assert!(!guard::is_fresh(guard::REMOVAL_DELAY));
    let leaves = [(249, false), (250, false), (0, true)];
    assert_eq!(
        leaves.map(|(age, strict)| guard::may_leave_head_to_store(Duration::from_millis(age), strict)),
        [true, false, false]
    );
}

#[test]
fn the_head_shows_where_a_proposal_stands() {
    use Standing::*;
    for (head, when_sure, in_doubt) in [
        (Head::Later { descends_from_ours: true }, Landed, Landed),
        (Head::Later { descends_from_ours: false }, Lost, Lost),
        (Head::Ours { on_dropped_table: false }, Landed, Landed),
        (Head::Ours { on_dropped_table: true }, Lost, Lost),
        (Head::Untraceable, Unknown, Unknown),
        (Head::Rival, Lost, Lost),
        (Head::Predecessor, Open, Open),
        (Head::Gone, Lost, Unknown),
    ] {
        assert_eq!([false, true].map(|doubt| decide::standing_by_head(head, doubt)), [when_sure, in_doubt], "{head:?}");
    }
}

#[test]
fn a_commit_fails_only_if_no_request_can_still_land() {
    use {Standing as S, Verdict::*};
    let (answered, in_doubt) = (Sent::default(), Sent { in_doubt: true, ..Sent::default() });
    let sent = [
        answered,
        Sent { unanswered: true, ..in_doubt },
        Sent { refused: true, ..answered },
        Sent { refused: true, ..in_doubt },
    ];
    for (standings, expected) in [
        ([S::Landed, S::Landed], [Landed; 4]),
        ([S::Landed, S::Lost], [Partial, Resend, Partial, Resend]),
        ([S::Blocked, S::Lost], [Partial; 4]),
        ([S::Landed, S::Open], [Resend; 4]),
        ([S::Landed, S::Unknown], [Unknown; 4]),
        ([S::Lost, S::Lost], [Lost, Resend, Lost, Resend]),
        ([S::Lost, S::Open], [Lost, Resend, Failed, Resend]),
        ([S::Open, S::Open], [Resend, Resend, Failed, Resend]),
    ] {
        assert_eq!(sent.map(|sent| decide::verdict(&standings, sent)), expected, "{standings:?}");
    }
    assert_eq!(sent.map(|sent| decide::verdict(&[S::Lost], sent)), [Lost; 4]);
    let shut_out = sent.map(|sent| decide::verdict(&[S::Open], Sent { shut_out: true, ..sent }));
    assert_eq!(shut_out, [Lost, Resend, Failed, Resend]);
}

#[test]
fn a_commit_is_a_replay_only_if_no_table_lacks_its_keys() {
    use Applied::*;
    for (tables, expected) in [
        ([None, NoTable], Replay::New),
        ([All(2), All(7)], Replay::AlreadyApplied),
        ([All(2), None], Replay::SomeTables),
        ([All(2), NoTable], Replay::MissingTable(1)),
        ([All(2), Some(3)], Replay::SomeKeys { table: 1, version: 3 }),
    ] {
        assert_eq!(decide::replay(&tables), expected, "{tables:?}");
    }
}

#[test]
fn a_record_holds_its_version_and_a_joint_one_all_later_ones() {
    let obstacles = |is_joint| [4, 5, 6].map(|claimed| records::obstacle(5, is_joint, claimed));
    assert_eq!(obstacles(false), [Obstacle::WhileStaged, Obstacle::WhileStaged, Obstacle::None]);
    assert_eq!(obstacles(true), [Obstacle::WhileStaged, Obstacle::WhileStaged, Obstacle::Unfinished]);
    let versions = [(1, false), (2, true), (2, false)];
    assert_eq!(
        versions.map(|(version, has_predecessor)| records::may_place(version, has_predecessor)),
        [true, true, false]
    );
    let steps = [Standing::Open, Standing::Lost, Standing::Landed, Standing::Unknown].map(records::roll_forward);
    assert_eq!(steps, [RollForward::Place, RollForward::CommitOnTop, RollForward::Retire, RollForward::Repair]);
}

#[test]
fn one_missing_file_alone_makes_no_stray() {
    // Cleared; yields to a table without an id; a stray on its own.
    for (missing, follows_a_drop, expected) in [
        (0, false, [true, false, false]),
        (0, true, [false, true, false]),
        (1, false, [false, false, false]),
        (2, false, [false, true, true]),
    ] {
        let suspect = Suspect { witnesses: 2, missing, follows_a_drop };
        let found = [suspect.is_cleared(), suspect.yields_to_another_table(false), suspect.is_stray_alone(false)];
        assert_eq!(found, expected, "{suspect:?}");
        assert!(suspect.yields_to_another_table(true) && suspect.is_stray_alone(true));
    }
}

#[test]
fn the_newest_manifest_is_compared_with_the_four_below_it() {
    let follows = |below: &[(u64, Option<bool>)]| follows_plainly(9, below.iter().copied());
    let (yes, no) = (Some(true), Some(false));
    assert!(follows(&[(8, yes)]) && follows(&[(8, None), (7, yes), (6, yes), (5, None), (1, no)]));
    assert!(
        !follows(&[(8, no)]) && !follows(&[(8, yes), (1, None)]) && !follows(&[(8, yes), (7, yes), (6, yes), (5, no)])
    );
}
