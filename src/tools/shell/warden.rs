//! Landlock does not govern a file's mode and times. So a confined command's calls to change them
//! come here, through seccomp, and are carried out for it if the file is its own.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io,
    os::{
        fd::{AsRawFd, FromRawFd, OwnedFd},
        unix::{ffi::OsStrExt, fs::FileExt},
    },
    path::{Path, PathBuf},
    sync::mpsc,
    thread,
};

use libc::{seccomp_notif, seccomp_notif_resp};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::{AtFlags, CWD, Mode, OFlags, Timestamps, UTIME_NOW},
    io::Errno,
};
use seccompiler::{SeccompAction, SeccompFilter};

const FCHMODAT2: i64 = 452;
pub const WATCHED: &[i64] = &[
    libc::SYS_fchmod,
    libc::SYS_fchmodat,
    FCHMODAT2,
    libc::SYS_utimensat,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chmod,
];
const TICK: Timespec = Timespec { tv_sec: 0, tv_nsec: 2_000_000 };

/// Runs `work` on a thread whose child processes can change modes and times only under `own`.
pub fn watch<T: Send>(
    own: [&Path; 2],
    work: impl FnOnce() -> io::Result<T> + Send,
) -> io::Result<T> {
    let (sender, listener) = mpsc::channel();
    thread::scope(|scope| {
        let worker = scope.spawn(move || {
            let _ = sender.send(listen()?);
            work()
        });
        if let Ok(listener) = listener.recv() {
            while !worker.is_finished() {
                let mut waiting = [PollFd::new(&listener, PollFlags::IN)];
                if poll(&mut waiting, Some(&TICK)).is_ok()
                    && waiting[0].revents().contains(PollFlags::IN)
                {
                    answer(&listener, own);
                }
            }
        }
        worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// Puts this thread, and all that it starts, under a filter. Returns where its calls are heard.
fn listen() -> io::Result<OwnedFd> {
    // seccompiler has no name for this action, so another stands in for it.
    let stand_in = SeccompAction::Trace(0);
    let calls = WATCHED.iter().map(|&call| (call, Vec::new())).collect();
    let compile = || {
        SeccompFilter::new(
            calls,
            SeccompAction::Allow,
            stand_in.clone(),
            std::env::consts::ARCH.try_into()?,
        )?
        .try_into()
    };
    let mut program: seccompiler::BpfProgram = compile().map_err(io::Error::other)?;
    let is_stand_in = |step: &&mut seccompiler::sock_filter| step.k == u32::from(stand_in.clone());
    program.iter_mut().filter(is_stand_in).for_each(|step| step.k = libc::SECCOMP_RET_USER_NOTIF);
    let program =
        libc::sock_fprog { len: program.len() as u16, filter: program.as_mut_ptr().cast() };

    rustix::thread::set_no_new_privs(true)?;
    let (mode, flags) = (libc::SECCOMP_SET_MODE_FILTER, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER);
    // SAFETY: the program outlives the call, whose result is a new descriptor unless it is negative.
    match unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &raw const program) } {
        ..0 => Err(io::Error::last_os_error()),
        descriptor => Ok(unsafe { OwnedFd::from_raw_fd(descriptor as i32) }),
    }
}

/// Either call fails only if the caller has died meanwhile.
fn answer(listener: &OwnedFd, own: [&Path; 2]) {
    // SAFETY: it is plain data, which the kernel wants zeroed, and each request takes the type that it is given.
    let mut call: seccomp_notif = unsafe { std::mem::zeroed() };
    if unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut call) }
        == 0
    {
        let error = carry_out(&call, own)
            .err()
            .map_or(0, |error| error.raw_os_error().unwrap_or(libc::EPERM));
        let mut reply = seccomp_notif_resp { id: call.id, val: 0, error: -error, flags: 0 };
        unsafe {
            libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw mut reply)
        };
    }
}

fn carry_out(call: &seccomp_notif, own: [&Path; 2]) -> io::Result<()> {
    let (number, [first, second, third, fourth, ..]) = (i64::from(call.data.nr), call.data.args);
    let (folder, path, value, flags) = match number {
        libc::SYS_fchmod => (first as i32, 0, second, 0),
        libc::SYS_fchmodat => (first as i32, second, third, 0),
        FCHMODAT2 | libc::SYS_utimensat => (first as i32, second, third, fourth as i32),
        _ => (libc::AT_FDCWD, first, second, 0),
    };
    let caller = PathBuf::from(format!("/proc/{}", call.pid));
    let memory = || File::open(caller.join("mem"));
    let mut name = [0; libc::PATH_MAX as usize];
    let length = if path == 0 { 0 } else { memory()?.read_at(&mut name, path)? };
    let name = Path::new(OsStr::from_bytes(
        name[..length].split(|byte| *byte == 0).next().unwrap_or_default(),
    ));

    let mut place =
        caller.join(if folder == libc::AT_FDCWD { "cwd".into() } else { format!("fd/{folder}") });
    let mut how = OFlags::PATH | OFlags::CLOEXEC;
    if !name.is_empty() {
        place = name.strip_prefix("/proc/self").map_or(place.join(name), |rest| caller.join(rest));
        how.set(OFlags::NOFOLLOW, flags & libc::AT_SYMLINK_NOFOLLOW != 0);
    }
    // It is opened first and judged then, so that it cannot become another file in between.
    let file = rustix::fs::open(place, how, Mode::empty())?;
    let handle = format!("/proc/self/fd/{}", file.as_raw_fd());
    let real = fs::read_link(&handle)?;
    if !own.iter().any(|folder| real.starts_with(folder)) {
        return Err(Errno::PERM.into());
    }
    if number != libc::SYS_utimensat {
        return Ok(rustix::fs::chmod(handle, Mode::from_raw_mode(value as u32 & 0o1777))?);
    }
    let time = |index: u64| {
        let mut halves = [[0; 8], UTIME_NOW.to_ne_bytes()];
        if value != 0 {
            memory()?.read_exact_at(halves.as_flattened_mut(), value + 16 * index)?;
        }
        let [tv_sec, tv_nsec] = halves.map(i64::from_ne_bytes);
        io::Result::Ok(Timespec { tv_sec, tv_nsec })
    };
    let times = Timestamps { last_access: time(0)?, last_modification: time(1)? };
    Ok(rustix::fs::utimensat(CWD, handle, &times, AtFlags::empty())?)
}
