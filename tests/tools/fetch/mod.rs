//! Image downloads with real OpenPGP signatures, and the download script that runs on machines.

mod download_script;
mod fixture;
mod gpg;
mod image_cache;
mod signatures;
