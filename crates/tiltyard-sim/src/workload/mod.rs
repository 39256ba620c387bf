//! What the clients do: work while faults strike, and then more work that must succeed once they have stopped.

mod alter;
mod archive;
mod client;
mod commit;
mod connect;
mod draft;
mod group;
mod index;
mod inquirer;
mod intruders;
mod names;
mod partitions;
mod premises;
mod repair;
mod rest;
mod roles;
mod server;
mod writer;

use std::time::Duration;

use futures::TryStreamExt;
use futures::future::Abortable;
use futures::stream::FuturesUnordered;
use tokio::task::JoinError;

use client::Client;

use crate::scenario::Role;
use crate::world::{Process, World};

/// Longer than any fault lasts, any request stays on its way, or a server waits for one that is never answered.
const AFTERMATH: Duration = Duration::from_hours(1);

/// Fails if a client panics.
pub(crate) async fn run(world: &World) -> Result<(), JoinError> {
    let cast = &world.scenario.roles;
    for host in 0..world.scenario.hosts {
        tokio::spawn(keep_serving(world.clone(), host));
    }
    let role = if world.scenario.adopted { Role::Outsider } else { Role::Writer };
    let (founder, _) = Process::start(world, cast.len(), role);
    Client::open(founder).await.set_up().await;
    world.state().stormy = true;

    let clients = cast.iter().enumerate().map(|(number, role)| tokio::spawn(live(world.clone(), number, *role)));
    let tasks: FuturesUnordered<_> = clients.chain([tokio::spawn(end_storm(world.clone()))]).collect();
    tasks.try_collect::<()>().await?;

    let (auditor, _) = Process::start(world, cast.len() + 1, Role::Cleaner);
    tokio::spawn(async { Client::open(auditor).await.audit().await }).await
}

async fn end_storm(world: World) {
    world.until(|state| !state.busy.contains(&true)).await;
    world.state().stormy = false;
    world.sleep(AFTERMATH).await;
    let (operator, _) = Process::start(&world, world.scenario.roles.len() + 2, Role::Dropper);
    Client::open(operator).await.put_right().await;
    world.announce(|state| {
        state.note(format_args!("the storm is over"));
        state.log.calm_since = Some(state.tick());
    });
}

/// Starts a client, and starts it again after each crash.
async fn live(world: World, number: usize, role: Role) {
    loop {
        let (process, life) = Process::start(&world, number, role);
        let work = async {
            let client = Client::open(process).await;
            if world.state().busy[number] {
                client.work(number).await;
                world.announce(|state| state.busy[number] = false);
            }
            // The handles that went through the storm must work too, whatever they remember of it.
            world.until(|state| state.log.calm_since.is_some()).await;
            client.show_progress().await;
        };
        if Abortable::new(work, life).await.is_ok() {
            return;
        }
        world.sleep(world.draw(|rng| rng.long_time()) / 16).await;
    }
}

/// Starts a REST server, and starts it again after each crash.
async fn keep_serving(world: World, host: usize) {
    loop {
        let (process, life) = Process::start(&world, host, Role::Host);
        if Abortable::new(rest::serve(process, host), life).await.is_ok() {
            return;
        }
        world.sleep(world.draw(|rng| rng.long_time()) / 16).await;
    }
}
