//! The three calls of `tonic-prost-build` that etcd-client's build script makes.
//!
//! The real crate runs `protoc`. `cargo install --git` ignores `.cargo/config.toml`, so a patch in
//! the workspace's manifest is the one way to build without it.

use std::io;

use croupier_codegen::Options;

/// Starts with clients only.
pub fn configure() -> Builder {
    Builder(Options::default())
}

/// What to generate.
pub struct Builder(Options);

impl Builder {
    /// Whether to generate servers too.
    pub fn build_server(self, server: bool) -> Self {
        Self(Options { server, ..self.0 })
    }

    /// Generates the code.
    pub fn compile_protos(self, protos: &[&str], includes: &[&str]) -> io::Result<()> {
        croupier_codegen::compile(protos, includes, self.0)
    }
}
