fn main() -> std::process::ExitCode {
    spanloom::cli::main()
}
