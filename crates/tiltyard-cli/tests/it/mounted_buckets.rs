//! One bucket that two machines have mounted with s3fs.

use tiltyard_testkit::{Aws, S3fs};

use crate::shell::{Shell, at_once};

const REFUSAL: &[&str] = &["fuse.s3fs", "s3://bucket/key", "--commit unsafe"];

fn two_machines() -> (Shell, [S3fs; 2]) {
    let shell = Shell::on(Aws::new());
    shell.file("a.csv", "id\n1\n");
    let mounts = [(); 2].map(|()| S3fs::mount(shell.aws()));
    (shell, mounts)
}

#[test]
#[ignore = "needs s3fs"]
fn every_mode_that_picks_a_winner_is_refused_on_s3fs_and_leaves_nothing() {
    let (shell, mounts) = two_machines();
    at_once(2, |machine| {
        let mount = mounts[machine as usize].path().display();
        for mode in ["auto", "put", "rename", "lock"] {
            for command in [
                format!("write {mount}/new/t a.csv"),
                format!("--catalog {mount}/lake write t a.csv"),
                format!("--catalog {mount}/lake catalog create-namespace n"),
            ] {
                shell.run(&format!("{command} --commit {mode}")).fails(1, REFUSAL);
            }
            let report = shell.run(&format!("doctor {mount}/t --commit {mode}")).fails(1, &["not safe"]).stdout;
            assert!(report.contains("create-only writes  unsupported") && report.contains("fuse.s3fs"), "{report}");
        }
    });
    assert_eq!(S3fs::mount(shell.aws()).path().read_dir().unwrap().count(), 0);
}

#[test]
#[ignore = "needs s3fs"]
fn a_single_writer_and_readers_can_use_s3fs() {
    let (shell, mounts) = two_machines();
    let [here, there] = [0, 1].map(|machine| mounts[machine].path().display());
    for command in [format!("write {here}/t a.csv"), format!("--catalog {here}/lake write t a.csv")] {
        shell.ok(&format!("{command} --commit unsafe"));
        shell.ok(&format!("{command} --commit unsafe"));
        shell.run(&command).fails(1, REFUSAL);
    }
    shell.ok(&format!("tag create {here}/t kept --commit unsafe"));
    shell.run(&format!("doctor {here} --commit unsafe")).fails(1, &["not safe"]);
    for table in [format!("{there}/t"), format!("t --catalog {there}/lake")] {
        assert_eq!(shell.ids(&table), [1, 1]);
    }

    // The remedy leads to the same table.
    let url = shell.aws().url("t");
    shell.ok(&format!("write {url} a.csv"));
    assert_eq!(shell.ids(&url), [1, 1, 1]);
}

#[test]
#[ignore = "needs s3fs"]
fn a_disk_that_hangs_is_given_up_as_s3fs_shows() {
    let (shell, [mount, _]) = two_machines();
    let place = mount.path().display();
    mount.freeze();
    let commands = [
        format!("write {place}/t a.csv"),
        format!("write {place}/t a.csv --no-sync --commit unsafe"),
        format!("--catalog {place}/lake write t a.csv"),
        format!("scan {place}/t"),
        format!("doctor {place}"),
    ];
    at_once(5, |number| {
        let command = &commands[number as usize];
        shell.run(&format!("{command} --deadline 1s")).fails(1, &["gave up waiting for", &place.to_string()]);
    });
}
