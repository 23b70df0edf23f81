//! Compiles the library that is preloaded into each node.

use std::env;
use std::path::Path;

fn main() {
    println!("cargo::rerun-if-changed=src/cluster/shim.c");
    if env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "linux") {
        let library = Path::new(&env::var_os("OUT_DIR").expect("cargo sets OUT_DIR")).join("shim.so");
        let mut compiler = cc::Build::new().opt_level(2).get_compiler().to_command();
        let status = compiler.args(["-shared", "src/cluster/shim.c", "-ldl", "-o"]).arg(library).status();
        assert!(status.is_ok_and(|status| status.success()), "cannot compile shim.c");
    }
}
