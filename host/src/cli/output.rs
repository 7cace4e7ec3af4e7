//! Standard output and standard error. A thread writes each, so a stalled reader blocks no step, timeout or signal.

use std::collections::VecDeque;
use std::io;
use std::os::fd::BorrowedFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, LazyLock, Mutex, MutexGuard};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::stdio;

/// Messages for standard error are dropped while this much is queued.
const MAX_QUEUED_BYTES: usize = 8 << 20;
/// How long a flush waits for a reader that takes nothing, and for any reader after a stop signal.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);
const SIGNAL_POLL_INTERVAL: Duration = Duration::from_millis(50);

static STDOUT: Stream = Stream::new(stdio::stdout());
static STDERR: Stream = Stream::new(stdio::stderr());
/// Set by the handler of the signals that stop a run. It stays installed after the run.
pub static STOP_REQUESTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);
static STDOUT_WAS_CLOSED: AtomicBool = AtomicBool::new(false);

/// Runs before `main`, where the standard library opens `/dev/null` on a closed standard descriptor.
#[used]
#[unsafe(link_section = ".init_array")]
static DETECT_CLOSED_STDOUT: extern "C" fn() = {
    extern "C" fn detect_closed_stdout() {
        // SAFETY: `F_GETFD` takes no argument and accepts any descriptor number.
        STDOUT_WAS_CLOSED.store(unsafe { libc::fcntl(libc::STDOUT_FILENO, libc::F_GETFD) } == -1, Relaxed);
    }
    detect_closed_stdout
};

/// Returns once `bytes` is written. Only a stop signal ends the wait for a stalled reader.
pub fn write_stdout(bytes: &[u8]) -> io::Result<()> {
    flush_stderr();
    if STDOUT_WAS_CLOSED.load(Relaxed) {
        return Err(Errno::BADF.into());
    }
    STDOUT.enqueue(STDOUT.lock(), bytes.into());
    if !STDOUT.flush(OnStall::Wait) {
        return Err(io::Error::other("stopped by a signal while standard output was blocked"));
    }
    STDOUT.lock().error.map_or(Ok(()), |errno| Err(errno.into()))
}

/// Never blocks or fails: an unwritable log is no reason to fail a run.
pub fn write_stderr(message: Vec<u8>) {
    let mut queue = STDERR.lock();
    if queue.byte_count >= MAX_QUEUED_BYTES {
        queue.dropped_count += 1;
    } else {
        STDERR.enqueue(queue, message);
    }
}

pub fn is_stderr_busy() -> bool {
    STDERR.lock().byte_count > 0
}

/// Waits for the queued messages. Unless the reader has stalled, no writer thread remains afterwards.
pub fn flush_stderr() {
    // With `2>&1 | less`, the result has to wait for the same reader, and must follow the log.
    let identify = |stream: &Stream| rustix::fs::fstat(stream.descriptor).map(|stat| (stat.st_dev, stat.st_ino));
    let has_shared_reader = is_stderr_busy() && identify(&STDOUT) == identify(&STDERR);
    STDERR.flush(if has_shared_reader { OnStall::Wait } else { OnStall::TimeOut });
}

#[derive(Clone, Copy, PartialEq)]
enum OnStall {
    Wait,
    TimeOut,
}

struct Stream {
    descriptor: BorrowedFd<'static>,
    queue: Mutex<Queue>,
    changed: Condvar,
}

struct Queue {
    messages: VecDeque<Vec<u8>>,
    /// Includes the message that is being written.
    byte_count: usize,
    dropped_count: usize,
    /// The writer thread ends when this is taken and the queue is empty.
    writer: Option<JoinHandle<()>>,
    /// When the `write` call in progress began.
    write_started: Option<Instant>,
    /// When a flush first saw [`STOP_REQUESTED`].
    stop_noticed: Option<Instant>,
    error: Option<Errno>,
}

impl Stream {
    const fn new(descriptor: BorrowedFd<'static>) -> Self {
        let queue = Queue {
            messages: VecDeque::new(),
            byte_count: 0,
            dropped_count: 0,
            writer: None,
            write_started: None,
            stop_noticed: None,
            error: None,
        };
        Self { descriptor, queue: Mutex::new(queue), changed: Condvar::new() }
    }

    fn lock(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap()
    }

    fn enqueue(&'static self, mut queue: MutexGuard<'_, Queue>, message: Vec<u8>) {
        queue.byte_count += message.len();
        queue.messages.push_back(message);
        if queue.writer.is_none() {
            queue.writer = std::thread::Builder::new().name("output".into()).spawn(move || self.write_queued()).ok();
        }
        let has_writer = queue.writer.is_some();
        drop(queue);
        self.changed.notify_all();
        if !has_writer {
            // The limit on threads is reached.
            self.write_queued();
        }
    }

    fn write_queued(&self) {
        let current_thread = std::thread::current().id();
        let is_writer = |queue: &Queue| queue.writer.as_ref().is_some_and(|w| w.thread().id() == current_thread);
        let mut queue = self.lock();
        loop {
            queue = self.changed.wait_while(queue, |queue| queue.messages.is_empty() && is_writer(queue)).unwrap();
            let Some(message) = queue.messages.pop_front() else { return };
            drop(queue);
            let result = self.write_all(&message);
            queue = self.lock();
            queue.write_started = None;
            queue.error = queue.error.or(result.err());
            queue.byte_count -= message.len();
            if queue.dropped_count > 0 {
                let count = std::mem::take(&mut queue.dropped_count);
                let notice = format!("warning: {count} messages were dropped because standard error was blocked\n");
                queue.byte_count += notice.len();
                queue.messages.push_back(notice.into());
            }
            if queue.byte_count == 0 {
                self.changed.notify_all();
            }
        }
    }

    /// Writes in small parts, so that a slow reader is distinguishable from a stalled one.
    fn write_all(&self, mut bytes: &[u8]) -> Result<(), Errno> {
        while !bytes.is_empty() {
            self.lock().write_started = Some(Instant::now());
            match rustix::io::write(self.descriptor, &bytes[..bytes.len().min(libc::PIPE_BUF)]) {
                Ok(0) => return Err(Errno::IO),
                Ok(count) => bytes = &bytes[count..],
                Err(Errno::INTR) => {}
                // The parent process made the descriptor non-blocking. The next write reports any error.
                Err(Errno::AGAIN) => _ = poll(&mut [PollFd::new(&self.descriptor, PollFlags::OUT)], None),
                Err(errno) => return Err(errno),
            }
        }
        Ok(())
    }

    /// Returns whether the queue was drained.
    fn flush(&self, on_stall: OnStall) -> bool {
        let is_expired = |start: Option<Instant>| start.is_some_and(|start| start.elapsed() >= FLUSH_TIMEOUT);
        let mut queue = self.lock();
        while queue.byte_count > 0 {
            let is_stopping = STOP_REQUESTED.load(Relaxed);
            if is_stopping {
                queue.stop_noticed.get_or_insert_with(Instant::now);
            }
            let is_stalled = is_expired(queue.write_started);
            if is_expired(queue.stop_noticed) || is_stalled && (is_stopping || on_stall == OnStall::TimeOut) {
                return false;
            }
            queue = self.changed.wait_timeout(queue, SIGNAL_POLL_INTERVAL).unwrap().0;
        }
        let writer = queue.writer.take();
        drop(queue);
        self.changed.notify_all();
        if let Some(writer) = writer {
            let _ = writer.join();
        }
        true
    }
}
