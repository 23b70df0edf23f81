#[cfg(target_os = "linux")]
fn main() -> std::process::ExitCode {
    jepsen::main()
}

#[cfg(not(target_os = "linux"))]
fn main() -> Result<(), &'static str> {
    Err("the failure tests run on Linux only")
}
