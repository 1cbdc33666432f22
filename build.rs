//! Cargo cannot see that `include_dir!` reads these directories.
#![allow(clippy::print_stdout, reason = "cargo reads instructions from standard output")]

fn main() {
    println!("cargo::rerun-if-changed=profiles");
    println!("cargo::rerun-if-changed=ignition");
}
