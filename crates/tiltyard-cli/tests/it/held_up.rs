//! A `tiltyard` process whose request is held up on its way, while others go on.

use std::process::Child;

use serde_json::{Value, json};
use tiltyard_testkit::{Aws, Gate, HttpFault, HttpRequest, Proxy, When, python};

use crate::shell::{Ran, Shell};

/// A shell on a new bucket, with the files `1.csv` to `9.csv`, each holding that id.
pub(crate) fn on_a_bucket(aws: Aws) -> Shell {
    let shell = Shell::on(aws);
    (1..=9).for_each(|id| shell.file(&format!("{id}.csv"), format!("id\n{id}\n")));
    shell
}

pub(crate) fn manifest_put(folder: &str) -> When<HttpRequest> {
    When::method("PUT").target(format!("{folder}/_versions/")).conditional()
}

/// Runs a script in which `table` is the pylance dataset at `key`.
pub(crate) fn in_pylance(shell: &Shell, key: &str, script: &str) -> Value {
    let open = "import datetime, textwrap\ntable = lance.dataset(args['uri'], storage_options=args['options'])";
    let args = json!({ "uri": shell.aws().url(key), "options": shell.aws().storage_options(), "script": script });
    python::run(&format!("{open}\nexec(textwrap.dedent(args['script']))"), args)
}

pub(crate) struct HeldUp {
    process: Child,
    gate: Gate,
    _proxy: Proxy,
}

impl HeldUp {
    /// Starts `line`, and returns once a request that `when` selects is waiting. `None` if it ended without one.
    pub(crate) fn at(shell: &Shell, line: &str, when: When<HttpRequest>) -> Option<Self> {
        let ((aws, proxy), gate) = (shell.aws().proxied(), Gate::new());
        let held = proxy.inject(when.once(), HttpFault::Pause(gate.clone()));
        let mut process = aws.configure(&mut shell.command(line)).spawn().unwrap();
        while held.hits() == 0 {
            if process.try_wait().unwrap().is_some() {
                Ran::from(process.wait_with_output().unwrap()).ok();
                return None;
            }
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
        Some(Self { process, gate, _proxy: proxy })
    }

    pub(crate) fn resume(self) -> Ran {
        self.gate.open();
        self.process.wait_with_output().unwrap().into()
    }

    /// Its request never arrives.
    pub(crate) fn kill(mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }

    /// Its request arrives all the same. Returns once `has_arrived`.
    pub(crate) fn kill_and_deliver(mut self, has_arrived: impl Fn() -> bool) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
        self.gate.open();
        while !has_arrived() {
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
    }
}
