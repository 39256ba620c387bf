//! A server that groups the appends of all writers, and the writers' side, which repeats a request with its key.

use std::sync::Arc;

use futures::StreamExt;
use futures::channel::oneshot;
use futures::future::{Either, select};
use futures::stream::unfold;

use super::client::Client;
use super::commit::Terms;
use super::draft::Draft;
use crate::log::Kind;
use crate::world::Parcel;

const MAX_SENDINGS: usize = 4;

impl Client {
    pub(super) async fn serve(&self) {
        let arrivals = unfold((), |()| async {
            self.world.until(|state| !state.inbox.is_empty() || state.writers_are_done()).await;
            self.world.state().inbox.pop_front().map(|parcel| (parcel, ()))
        });
        arrivals.for_each_concurrent(None, |parcel| self.take(parcel)).await;
    }

    async fn take(&self, Parcel { table, keys, first_call, reply }: Parcel) {
        if self.groups[table].get().is_none()
            && let Ok(base) = self.latest(table).await
        {
            self.open_group(table, &base);
        }
        let Some((opened, group)) = self.groups[table].get() else { return };
        let call = self.world.state().log.commits.len();
        let replays = first_call.map(|first| *first.get_or_init(|| call));
        let cancel = self.world.scenario.cancellations && self.world.percent(15);
        let terms =
            Terms { keyed: replays.is_some(), replays, cancel, way: Some("through a server"), ..Terms::default() };
        self.append_in_group(group, Draft { keys, ..Draft::new(table, Some(opened.clone()), Kind::Append) }, terms)
            .await;
        let is_acknowledged = matches!(self.world.state().log.commits[call].answer, Some((_, Ok(_))));
        if is_acknowledged && self.world.percent(80) {
            reply.send(()).ok();
        }
    }

    /// An impatient writer sends again while its earlier request is still queued, or being committed.
    pub(super) async fn send_to_server(&self, table: usize, keys: Vec<u32>) {
        let scenario = &self.world.scenario;
        let first_call = (!scenario.rewinds).then(Arc::default);
        for _ in 0..if first_call.is_some() { MAX_SENDINGS } else { 1 } {
            let (reply, answer) = oneshot::channel();
            let parcel = Parcel { table, keys: keys.clone(), first_call: first_call.clone(), reply };
            self.world.announce(|state| state.inbox.push_back(parcel));
            let patience = self.world.draw(|rng| rng.up_to(scenario.latency * 100));
            if let Either::Left((Ok(()), _)) = select(answer, self.world.sleep(patience)).await {
                return;
            }
        }
    }
}
