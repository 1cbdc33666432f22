//! Property tests of the library. Each case has a fixed seed, which a failure prints.

mod csv;
mod escaping;
mod generators;
mod merge;
mod references;
