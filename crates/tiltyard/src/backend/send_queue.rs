//! How an upload is getting on. The HTTP client does not say, and the operating system takes megabytes from it at
//! once, so the sign of progress is that a socket's queue of unacknowledged bytes changes. Only Linux shows those.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{fs, mem};

const SOCKET_TABLES: [&str; 2] = ["/proc/self/net/tcp", "/proc/self/net/tcp6"];
/// Uploads share a reading for this long, since it takes a while on a busy machine.
const READING_LIFETIME: Duration = Duration::from_millis(100);
/// By then a request has its connection.
const CONNECTING: Duration = Duration::from_secs(5);

/// The length of each queue that is not empty, by the socket's inode.
type Queues = BTreeMap<u64, u64>;

pub(super) fn is_visible() -> bool {
    static VISIBLE: LazyLock<bool> = LazyLock::new(|| fs::File::open(SOCKET_TABLES[0]).is_ok());
    *VISIBLE
}

/// The sockets that one upload may be using: those of this process that have been busy ever since it connected.
#[derive(Default)]
pub(super) struct Upload(Queues);

impl Upload {
    /// Whether any of them has sent something since the last call.
    pub(super) async fn has_moved(&mut self, age: Duration) -> bool {
        self.compare(tokio::task::spawn_blocking(recent_queues).await.unwrap_or_default(), age)
    }

    fn compare(&mut self, mut now: Queues, age: Duration) -> bool {
        now.retain(|socket, _| age <= CONNECTING || self.0.contains_key(socket));
        mem::replace(&mut self.0, now) != self.0
    }
}

fn recent_queues() -> Queues {
    static LAST: Mutex<Option<(Instant, Queues)>> = Mutex::new(None);
    let mut last = LAST.lock().unwrap_or_else(PoisonError::into_inner);
    last.take_if(|(read_at, _)| read_at.elapsed() > READING_LIFETIME);
    last.get_or_insert_with(|| (Instant::now(), read_queues())).1.clone()
}

fn read_queues() -> Queues {
    let socket = |file: fs::DirEntry| {
        file.path().read_link().ok()?.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse::<u64>().ok()
    };
    let ours: BTreeSet<u64> =
        fs::read_dir("/proc/self/fd").into_iter().flatten().flatten().filter_map(socket).collect();
    let tables = SOCKET_TABLES.map(|table| fs::read_to_string(table).unwrap_or_default());
    let queues = tables.iter().flat_map(|table| table.lines().filter_map(parse_queue));
    queues.filter(|(socket, length)| *length > 0 && ours.contains(socket)).collect()
}

fn parse_queue(line: &str) -> Option<(u64, u64)> {
    let mut columns = line.split_whitespace();
    let (unacknowledged, _unread) = columns.nth(4)?.split_once(':')?;
    Some((columns.nth(4)?.parse().ok()?, u64::from_str_radix(unacknowledged, 16).ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn later_traffic_is_not_taken_for_an_uploads_own() {
        let mut upload = Upload::default();
        let mut has_moved = |seconds, queues: &[(u64, u64)]| {
            upload.compare(queues.iter().copied().collect(), Duration::from_secs(seconds))
        };
        assert!(!has_moved(1, &[]));
        assert!(has_moved(2, &[(1, 900), (2, 50)]));
        assert!(has_moved(6, &[(1, 800)]));
        assert!(!has_moved(7, &[(1, 800), (2, 70), (3, 10)]));
        assert!(has_moved(8, &[(3, 20)]));
        assert!(!has_moved(9, &[(1, 5), (3, 30)]));
    }
}
