//! When each lease is visited.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use cleat_cni::Result;
use cleat_engine::Node;
use cleat_engine::record::Tag;
use tokio::task::{self, JoinHandle};
use tokio::time;

use super::flags::Flags;
use super::renewal;
use crate::ipam::dhcp::store::Store;
use crate::ipam::dhcp::time::{Backoff, Moment, Phase};

/// How often all leases are checked for dead pods, and the clock for a sleep of the machine's.
pub const ROUND: Duration = Duration::from_secs(5);
/// Another vendor's plugin puts the address on the interface after our ADD, and later plugins move
/// its routes. So a new lease is looked at often, and then ever more rarely.
const FIRST_LOOK: Duration = Duration::from_millis(50);
const RAREST_LOOK: Duration = Duration::from_secs(3600);
const FIRST_RETRY: Duration = Duration::from_secs(1);

/// A task for each saved lease.
pub struct Schedule<'a> {
    node: &'a Node,
    store: &'a Store,
    flags: &'a Flags,
    tasks: HashMap<Tag, Task>,
}

struct Task {
    /// `None` if the file could not be read.
    lease_id: Option<u32>,
    handle: JoinHandle<()>,
}

impl Drop for Task {
    fn drop(&mut self) {
        self.handle.abort();
    }
}

impl<'a> Schedule<'a> {
    pub fn new(node: &'a Node, store: &'a Store, flags: &'a Flags) -> Schedule<'a> {
        Schedule {
            node,
            store,
            flags,
            tasks: HashMap::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.tasks.is_empty()
    }

    pub fn update_all(&mut self) -> Result<()> {
        let mut tags: BTreeSet<Tag> = self.store.tags()?;
        tags.extend(self.tasks.keys().cloned());
        for tag in tags {
            self.update(tag);
        }
        Ok(())
    }

    /// Starts, restarts or ends the tag's task. A new task visits its lease at once.
    pub fn update(&mut self, tag: Tag) {
        if !self.store.has_file_of(&tag) {
            self.tasks.remove(&tag);
            return;
        }
        let lease = self.node.warn_on_error(self.store.load(&tag)).flatten();
        let lease_id = lease.as_ref().map(|lease| lease.id);
        let is_dead = lease.is_some_and(|lease| lease.life(self.node).is_dead());
        let is_kept = |task: &Task| task.lease_id == lease_id && !task.handle.is_finished();
        if self.tasks.get(&tag).is_some_and(is_kept) && !is_dead {
            return;
        }
        let handle = task::spawn(keep(self.store.clone(), self.flags.clone(), tag.clone()));
        self.tasks.insert(tag, Task { lease_id, handle });
    }
}

async fn keep(store: Store, flags: Flags, tag: Tag) {
    let new_retries = || Backoff::new(FIRST_RETRY, flags.longest_pause);
    let mut retries = new_retries();
    let mut looks = Backoff::new(FIRST_LOOK, RAREST_LOOK);
    loop {
        let visit = {
            let (store, flags, tag) = (store.clone(), flags.clone(), tag.clone());
            task::spawn_blocking(move || renewal::visit(&store, &flags, &tag))
        };
        let next = match visit.await {
            Ok(Ok(Some(term))) if term.phase() == Phase::Bound => {
                retries = new_retries();
                term.renew.min(Moment::now().plus(looks.next_pause()))
            }
            Ok(Ok(Some(term))) => {
                let mut pause = retries.next_pause();
                // However short the lease, there are more attempts before it ends.
                if term.phase() != Phase::Ended {
                    pause = pause.min(term.end.time_left() / 2).max(FIRST_RETRY);
                }
                term.next_change().min(Moment::now().plus(pause))
            }
            Ok(Err(error)) => {
                Node::default().warn(&error.message);
                Moment::now().plus(retries.next_pause().min(ROUND))
            }
            Ok(Ok(None)) | Err(_) => return,
        };
        sleep_until(next).await;
    }
}

/// tokio's clock stands still while the machine sleeps, and a lease's does not.
async fn sleep_until(moment: Moment) {
    while !moment.has_come() {
        time::sleep(moment.time_left().min(ROUND)).await;
    }
}
