fn main() -> std::process::ExitCode {
    flowtrace::main()
}
