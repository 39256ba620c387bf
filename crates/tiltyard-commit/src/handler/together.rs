//! Brings the proposals for several tables to their one store, each through its own table's handler.

use futures::channel::{mpsc, oneshot};
use futures::future::join_all;
use futures::{StreamExt, join};

use super::{CommitHandler, Proposal, StoreHandler};
use crate::{Attempt, Error, Result, Storage, TableRef};

/// Where the store's handlers hand their proposals in, and wait for the one answer.
#[derive(Clone, Debug)]
pub(super) struct Rendezvous(mpsc::UnboundedSender<(TableRef, Proposal, oneshot::Sender<Result<Attempt>>)>);

impl Rendezvous {
    pub(super) async fn arrive(&self, table: TableRef, proposal: &Proposal) -> Result<Attempt> {
        let (reply, answer) = oneshot::channel();
        self.0.unbounded_send((table, proposal.clone(), reply)).ok();
        // Without a reply, a wrapper has kept another table's proposal back, and none was sent.
        answer.await.unwrap_or(Ok(Attempt::Taken))
    }
}

/// One answer per proposal. The store sees all of them or none.
pub(crate) async fn publish(
    store: &StoreHandler,
    all: &[(&dyn CommitHandler, &Storage, &Proposal)],
) -> Vec<Result<Attempt>> {
    let (entrance, arrivals) = mpsc::unbounded();
    let calls = all.iter().map(|&(handler, table, proposal)| {
        let (entrance, rendezvous) = (&entrance, Some(Rendezvous(entrance.clone())));
        async move {
            let answer = handler.publish(table, &Proposal { rendezvous, ..proposal.clone() }).await;
            entrance.close_channel();
            answer
        }
    });
    let commit = async {
        let arrived: Vec<_> = arrivals.take(all.len()).collect().await;
        if arrived.len() == all.len() {
            let answers =
                store.publish_all(arrived.iter().map(|(table, proposal, _)| (table.clone(), proposal)).collect()).await;
            for (position, (.., reply)) in arrived.into_iter().enumerate() {
                reply.send(answers.as_ref().map(|all| all[position].clone()).map_err(Error::clone)).ok();
            }
        }
    };
    join!(join_all(calls), commit).0
}
