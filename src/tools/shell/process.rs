//! Running a command to its end or its deadline, and leaving none of its processes behind.

use std::{
    collections::VecDeque,
    fs,
    io::{self, Read},
    os::unix::process::{CommandExt, ExitStatusExt},
    process::Command,
    thread,
    time::{Duration, Instant},
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    process::{
        Pid, Signal, WaitId, WaitIdOptions, kill_process, kill_process_group, setsid, waitid,
    },
};

use super::Job;

/// Of the start of the output, and of its end.
const KEPT: usize = 256 << 10;
/// How soon an ending or a cancellation is noticed, while the command keeps its output open.
const TICK: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };
/// How long killed processes may take to go.
const DYING: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    /// With this code. As in a shell, that of a signal is 128 and its number.
    Exited(i32),
    TimedOut,
    Cancelled,
}

pub struct Output {
    pub ending: Ending,
    /// Both streams, as a terminal would show them.
    pub text: String,
}

#[derive(Default)]
struct Capture {
    start: Vec<u8>,
    end: VecDeque<u8>,
    missed: usize,
}

/// `confine` is called in the new process, and may make only system calls.
pub fn run(
    mut command: Command,
    job: &Job<'_>,
    mut confine: impl FnMut() -> io::Result<()> + Send + Sync + 'static,
) -> io::Result<Output> {
    let (mut pipe, writer) = io::pipe()?;
    command.stdout(writer.try_clone()?).stderr(writer);
    let detach = move || {
        setsid()?;
        #[cfg(target_os = "linux")]
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
        confine()
    };
    // SAFETY: `detach` makes only system calls, and so needs no lock that another thread held at the fork.
    let mut child = unsafe { command.pre_exec(detach) }.spawn()?;
    drop(command);

    let (leader, deadline) = (Pid::from_child(&child), Instant::now() + job.timeout);
    let (mut capture, mut is_open) = (Capture::default(), true);
    // It is not reaped yet, so that its id cannot go to another process before the kill.
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    let stopped = loop {
        match () {
            () if !matches!(waitid(WaitId::Pid(leader), options), Ok(None)) => break None,
            () if job.cancel.is_cancelled() => break Some(Ending::Cancelled),
            () if Instant::now() > deadline => break Some(Ending::TimedOut),
            () if is_open => is_open = capture.read(&mut pipe) != Some(0),
            () => thread::sleep(Duration::from_millis(1)),
        }
    };
    let gone = end_session(leader);
    let status = child.wait()?;
    let deadline = Instant::now() + DYING;
    while is_open && Instant::now() < deadline {
        is_open = capture.read(&mut pipe).is_some_and(|length| length > 0);
    }
    let code = status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(-1);
    gone.map(|()| Output { ending: stopped.unwrap_or(Ending::Exited(code)), text: capture.text() })
}

/// Kills a session's processes, and waits until none can write any more. Under bubblewrap one of
/// them is the first of its namespace, and outlasts all the others there.
fn end_session(leader: Pid) -> io::Result<()> {
    let _ = kill_process_group(leader, Signal::KILL);
    let (session, deadline) = (leader.as_raw_pid().to_string(), Instant::now() + DYING);
    let member = |entry: fs::DirEntry| {
        let id = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let stat = fs::read_to_string(entry.path().join("stat")).ok()?;
        let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
        // A zombie with more than one thread is still running.
        let is_dead = fields.first() == Some(&"Z") && fields.get(17) == Some(&"1");
        (fields.get(3) == Some(&&*session) && !is_dead).then_some(id)
    };
    while Instant::now() < deadline {
        let members = fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(member);
        if members
            .inspect(|&id| {
                let _ = kill_process(id, Signal::KILL);
            })
            .count()
            == 0
        {
            return Ok(());
        }
        thread::sleep(Duration::from_millis(1));
    }
    Err(io::Error::other("some of its processes would not end"))
}

impl Capture {
    /// The bytes that came, which are none at the end. `None` if it is silent for a tick.
    fn read(&mut self, pipe: &mut io::PipeReader) -> Option<usize> {
        poll(&mut [PollFd::new(pipe, PollFlags::IN)], Some(&TICK))
            .ok()
            .filter(|ready| *ready > 0)?;
        let mut piece = [0; 1 << 16];
        let length = pipe.read(&mut piece).ok()?;
        let (start, end) = piece[..length].split_at(length.min(KEPT - self.start.len()));
        self.start.extend(start);
        self.end.extend(end);
        let excess = self.end.len().saturating_sub(KEPT);
        self.missed += self.end.drain(..excess).len();
        Some(length)
    }

    fn text(mut self) -> String {
        if self.missed > 0 {
            self.start.extend(format!("\n[{} bytes are left out here]\n", self.missed).bytes());
        }
        self.start.extend(self.end);
        String::from_utf8_lossy(&self.start).into()
    }
}
