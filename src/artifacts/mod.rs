//! The files that firesteel writes or downloads for machines.

pub mod images;
pub mod output_directory;
pub mod pin;
pub mod release;
pub mod signature;
pub mod sources;
