fn main() -> std::process::ExitCode {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    limit_heaps();
    spanloom::cli::main()
}

/// glibc makes up to eight for each core, and what is freed in one is of no use to the threads of
/// another. With fewer than these, threads wait for each other.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn limit_heaps() {
    let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get() as i32);
    // SAFETY: it takes no pointer, and no other thread has started.
    unsafe { libc::mallopt(libc::M_ARENA_MAX, cores + 1) };
}
