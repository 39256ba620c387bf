//! Running other programs.

use std::io::{self, Seek};
use std::process::{Child, Command, ExitStatus, Stdio};

use anyhow::{Context, Result, ensure};

pub(crate) trait CommandExt {
    /// Prints the command, runs it, and fails if it does.
    fn run(&mut self) -> Result<()>;

    /// Runs the command and returns its standard output. Standard error is shown only if it fails.
    fn read(&mut self) -> Result<String>;

    /// Runs the command while `other` runs, and shows what it printed afterwards, so that the two do not mix.
    fn run_beside(&mut self, other: impl FnOnce() -> Result<()>) -> Result<()>;

    /// Starts the command in the background.
    fn start(&mut self) -> Result<Running>;
}

impl CommandExt for Command {
    fn run(&mut self) -> Result<()> {
        let line = describe(self);
        eprintln!("$ {line}");
        let status = self.status().with_context(|| format!("cannot start `{line}`"))?;
        check(&line, status)
    }

    fn read(&mut self) -> Result<String> {
        let line = describe(self);
        let output = self.stdin(Stdio::null()).output().with_context(|| format!("cannot start `{line}`"))?;
        let message = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "`{line}` failed ({}): {}", output.status, message.trim());
        Ok(String::from_utf8(output.stdout)?)
    }

    fn run_beside(&mut self, other: impl FnOnce() -> Result<()>) -> Result<()> {
        let mut printed = tempfile::tempfile()?;
        let mut running = self.stdout(printed.try_clone()?).stderr(printed.try_clone()?).start()?;
        let (other, line) = (other(), describe(self));
        eprintln!("$ {line}");
        let status = running.0.wait()?;
        printed.rewind()?;
        io::copy(&mut printed, &mut io::stdout())?;
        all_pass([other, check(&line, status)])
    }

    fn start(&mut self) -> Result<Running> {
        self.spawn().map(Running).with_context(|| format!("cannot start `{}`", describe(self)))
    }
}

/// A background process, killed when dropped.
pub(crate) struct Running(pub(crate) Child);

impl Drop for Running {
    fn drop(&mut self) {
        // Both fail only if the process is already gone.
        drop(self.0.kill());
        drop(self.0.wait());
    }
}

/// Fails with every error among `results`, so that one run shows all that needs mending.
pub(crate) fn all_pass(results: impl IntoIterator<Item = Result<()>>) -> Result<()> {
    let errors: Vec<_> = results.into_iter().filter_map(Result::err).map(|error| format!("{error:#}")).collect();
    ensure!(errors.is_empty(), "{}", errors.join("\n"));
    Ok(())
}

fn check(line: &str, status: ExitStatus) -> Result<()> {
    ensure!(status.success(), "`{line}` failed ({status})");
    Ok(())
}

fn describe(command: &Command) -> String {
    let words: Vec<_> = [command.get_program()].into_iter().chain(command.get_args()).collect();
    words.join(" ".as_ref()).to_string_lossy().into_owned()
}
