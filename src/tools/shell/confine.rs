//! Confining a command without namespaces: Landlock for files, and seccomp for the network.

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
};

use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, RulesetError, Scope, path_beneath_rules,
};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule, apply_filter,
};

use super::warden;

/// The first that stops a file from being truncated. Linux 6.2 has it.
const NEEDED: ABI = ABI::V3;
const WANTED: ABI = ABI::V6;
const DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];
/// Not all of `/proc`, which shows other processes.
const FACTS: [&str; 4] =
    ["/proc/cpuinfo", "/proc/meminfo", "/proc/stat", "/sys/devices/system/cpu"];
/// Marks the system calls of x86-64's second interface, which a filter must name too.
const X32: i64 = 0x4000_0000;
const SETXATTRAT: i64 = 463;
const REMOVEXATTRAT: i64 = 466;

/// What a new process calls to confine itself. It makes only system calls.
pub fn prepare(
    readable: &[PathBuf],
    writable: [&Path; 2],
) -> io::Result<impl FnMut() -> io::Result<()> + Send + Sync + use<>> {
    let mut rules = Some(
        rules(readable, writable).map_err(|_| io::Error::other("this kernel lacks Landlock 3"))?,
    );
    let filters = filters().map_err(io::Error::other)?;
    Ok(move || {
        let refused = || io::Error::from(io::ErrorKind::PermissionDenied);
        rules.take().ok_or_else(refused)?.restrict_self().map_err(|_| refused())?;
        // In a container it is often root.
        let none = CapabilitySet::empty();
        set_capabilities(
            None,
            CapabilitySets { effective: none, permitted: none, inheritable: none },
        )?;
        filters.iter().try_for_each(|filter| apply_filter(filter).map_err(|_| refused()))
    })
}

fn rules(readable: &[PathBuf], writable: [&Path; 2]) -> Result<RulesetCreated, RulesetError> {
    let all = AccessFs::from_all(WANTED);
    Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(NEEDED))?
        .set_compatibility(CompatLevel::BestEffort)
        .handle_access(all)?
        .scope(Scope::from_all(WANTED))?
        .create()?
        .add_rules(path_beneath_rules(readable, AccessFs::from_read(WANTED)))?
        .add_rules(path_beneath_rules(FACTS, AccessFs::from_read(WANTED)))?
        .add_rules(path_beneath_rules(DEVICES, AccessFs::ReadFile | AccessFs::WriteFile))?
        .add_rules(path_beneath_rules(writable, all))
}

fn filters() -> Result<[BpfProgram; 3], BackendError> {
    let filter = |calls: Vec<(i64, Vec<SeccompRule>)>, errno: i32| {
        let both = calls
            .into_iter()
            .flat_map(|(call, rules)| [(call | X32, rules.clone()), (call, rules)]);
        let (action, system) =
            (SeccompAction::Errno(errno as u32), std::env::consts::ARCH.try_into()?);
        SeccompFilter::new(both.collect::<BTreeMap<_, _>>(), SeccompAction::Allow, action, system)?
            .try_into()
    };
    // A pair of datagram sockets can send to any other, such as the system's log.
    let of_type = |kind: i32| {
        let kind = SeccompCondition::new(
            1,
            SeccompCmpArgLen::Dword,
            SeccompCmpOp::MaskedEq(0xf),
            kind as u64,
        );
        SeccompRule::new(vec![kind?])
    };
    let closed = [
        libc::SYS_socket,
        libc::SYS_io_uring_setup,
        libc::SYS_keyctl,
        libc::SYS_request_key,
        libc::SYS_shmget,
        libc::SYS_shmat,
        libc::SYS_msgget,
    ];
    let always = |calls: &[i64]| calls.iter().map(|&call| (call, Vec::new())).collect::<Vec<_>>();
    let mut closed = always(&closed);
    closed.push((libc::SYS_socketpair, vec![of_type(libc::SOCK_DGRAM)?, of_type(libc::SOCK_RAW)?]));
    closed.extend(warden::WATCHED.iter().map(|call| (call | X32, Vec::new())));
    // These change a file's attributes, which Landlock does not govern. The ledger keeps none of them.
    let unsupported = [
        libc::SYS_setxattr,
        libc::SYS_lsetxattr,
        libc::SYS_fsetxattr,
        libc::SYS_removexattr,
        libc::SYS_lremovexattr,
        libc::SYS_fremovexattr,
        SETXATTRAT,
        REMOVEXATTRAT,
        #[cfg(target_arch = "x86_64")]
        libc::SYS_utime,
        #[cfg(target_arch = "x86_64")]
        libc::SYS_utimes,
        #[cfg(target_arch = "x86_64")]
        libc::SYS_futimesat,
    ];
    // These succeed and do nothing. So the session holds all that the command starts, and no file
    // changes hands.
    let ignored = [
        libc::SYS_setsid,
        libc::SYS_fchown,
        libc::SYS_fchownat,
        #[cfg(target_arch = "x86_64")]
        libc::SYS_chown,
        #[cfg(target_arch = "x86_64")]
        libc::SYS_lchown,
    ];
    Ok([
        filter(closed, libc::EACCES)?,
        filter(always(&unsupported), libc::EOPNOTSUPP)?,
        filter(always(&ignored), 0)?,
    ])
}
