fn main() -> std::process::ExitCode {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    use_one_heap_for_each_core();
    spanloom::cli::main()
}

/// glibc makes up to eight, and what is freed in one is of no use to the threads of another.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn use_one_heap_for_each_core() {
    let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get() as i32);
    // SAFETY: it takes no pointer, and no other thread has started.
    unsafe { libc::mallopt(libc::M_ARENA_MAX, cores) };
}
