#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    if !cfg!(debug_assertions) {
        abort_on_panic();
    }
    leveret::cli::main()
}

/// A panic is a broken invariant: ending the process lets it restart from what is on disk. The exception is the thread
/// of a connection to another broker, where lapin panics on some bad answers, and only that connection is lost.
fn abort_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        if std::thread::current().name() != Some("lapin-io-loop") {
            std::process::abort();
        }
    }));
}

/// Stands in for `rocksdb::crc32c::Extend`. A shared RocksDB is built for any processor, and so checksums in
/// software, at a twentieth of the speed. The dynamic linker prefers this symbol; the result is the same either way.
#[cfg(all(shared_rocksdb, target_os = "linux"))]
#[unsafe(export_name = "_ZN7rocksdb6crc32c6ExtendEjPKcm")]
unsafe extern "C" fn crc32c_extend(crc: u32, data: *const u8, length: usize) -> u32 {
    // SAFETY: RocksDB passes `length` readable bytes, though the pointer may be null if there are none.
    if length == 0 { crc } else { crc32c::crc32c_append(crc, unsafe { std::slice::from_raw_parts(data, length) }) }
}
