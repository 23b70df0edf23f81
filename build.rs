//! Generates the cluster's gRPC code, and lets the binary find a shared RocksDB where it was linked from.

use std::env;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let descriptors = protox::compile(["cluster.proto"], ["proto"])?;
    tonic_prost_build::configure().bytes(".").build_transport(false).compile_fds(descriptors)?;

    // Cargo would notice a change to an embedded file, but not a new one.
    println!("cargo::rerun-if-changed=console/src");

    println!("cargo::rustc-check-cfg=cfg(shared_rocksdb)");
    println!("cargo::rerun-if-env-changed=ROCKSDB_LIB_DIR");
    println!("cargo::rerun-if-env-changed=ROCKSDB_STATIC");
    if let (Ok(dir), None) = (env::var("ROCKSDB_LIB_DIR"), env::var_os("ROCKSDB_STATIC")) {
        println!("cargo::rustc-link-arg=-Wl,-rpath,{dir}");
        println!("cargo::rustc-cfg=shared_rocksdb");
    }
    Ok(())
}
