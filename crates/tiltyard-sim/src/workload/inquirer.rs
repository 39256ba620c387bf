//! A client that asks what became of other clients' attempts, which may still be under way.

use super::client::Client;
use crate::check::attempt_in;
use crate::log::Inquiry;

impl Client {
    /// Resolves each attempt that has a staged manifest in the table.
    pub(super) async fn inquire(&self, table: usize) {
        let handle = self.table(table);
        let files = self.world.state().below(handle.storage().root());
        for attempt in files.iter().filter_map(|(file, bytes)| attempt_in(&file.location, bytes)) {
            if let Some(answer) = self.call("resolve", table, handle.resolve(attempt.id, attempt.version)).await {
                self.process.note(format_args!("{attempt:?} is {answer:?}"));
                self.world.state().log.inquiries.push(Inquiry { table, attempt, answer });
            }
        }
    }
}
