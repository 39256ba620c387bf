//! The progress bar, and notes on what it is waiting for. They go to standard error, only on a terminal, and only once
//! the work has taken a while.

use std::fmt::Debug;
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use tiltyard::Progress;
use tracing::field::Field;
use tracing::{Event, Subscriber};
use tracing_subscriber::layer::{Context, Layer};

const QUIET_START: Duration = Duration::from_millis(500);
/// Requests that were sent together fall silent together, and one note stands for them all.
const BETWEEN_NOTES: Duration = Duration::from_secs(2);

/// The one bar of this process, which messages and Ctrl-C have to clear.
static BAR: OnceLock<ProgressBar> = OnceLock::new();

fn bar() -> &'static ProgressBar {
    BAR.get_or_init(|| {
        let bar = ProgressBar::hidden();
        let shown = bar.clone();
        std::thread::spawn(move || {
            std::thread::sleep(QUIET_START);
            if !shown.is_finished() {
                shown.set_draw_target(ProgressDrawTarget::stderr());
                shown.enable_steady_tick(Duration::from_millis(120));
            }
        });
        bar
    })
}

fn set_style(template: &str) {
    if let Ok(style) = ProgressStyle::with_template(template) {
        bar().set_style(style);
    }
}

/// Shows that `task` is under way.
pub(crate) fn begin(task: &'static str) {
    set_style("{spinner} {msg} {elapsed}");
    bar().set_message(task);
}

/// Begins `task`, and returns the callback that moves its bar. `expected` stands in for a total that is not reported.
pub(crate) fn track(task: &'static str, expected: Option<u64>) -> impl Fn(Progress) + Send + Sync + 'static {
    begin(task);
    move |progress| {
        match progress.total.or(expected) {
            Some(total) => {
                set_style("{msg} {wide_bar} {human_pos}/{human_len} rows, {eta} left");
                bar().set_length(total);
            }
            None => set_style("{spinner} {msg} {human_pos} rows, {elapsed}"),
        }
        bar().set_position(progress.done);
    }
}

/// Prints the library's [word](tiltyard::commit::WAITING) of a wait without progress.
#[derive(Default)]
pub(crate) struct WaitNotes {
    last: Mutex<Option<Instant>>,
}

impl<S: Subscriber> Layer<S> for WaitNotes {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        if last.is_none_or(|last| last.elapsed() >= BETWEEN_NOTES) {
            *last = Some(Instant::now());
            event.record(&mut |_: &Field, text: &dyn Debug| super::message("note", format_args!("{text:?}")));
        }
    }
}

/// Runs `print` with the bar out of the way.
pub(super) fn suspend(print: impl FnOnce()) {
    match BAR.get() {
        Some(bar) => bar.suspend(print),
        None => print(),
    }
}

pub(crate) fn end() {
    if let Some(bar) = BAR.get() {
        bar.finish_and_clear();
    }
}
