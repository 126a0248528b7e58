//! Generates gRPC code from `.proto` files, in a build script, without `protoc`.
//!
//! `tonic-prost-build` would do this, but the workspace replaces that crate with one that calls
//! this one: see `stand-in/`. Both are internal, and any release may change them.

use std::path::Path;
use std::{env, fs, io};

use proc_macro2::TokenStream;
use tonic_build::CodeGenBuilder;

/// What to generate beside messages and clients.
#[derive(Default)]
pub struct Options {
    /// Generates servers too.
    pub server: bool,
    /// Makes `bytes` fields `bytes::Bytes` in place of `Vec<u8>`.
    pub bytes: bool,
    /// Writes the descriptors, with their comments, to this file in `OUT_DIR`, for reflection.
    pub descriptor_file: Option<&'static str>,
    /// Messages that users see. They derive `serde::Serialize`, and may gain fields.
    pub public: &'static [&'static str],
}

/// Writes one Rust file for each package of `protos` to `OUT_DIR`, for `tonic::include_proto!`.
pub fn compile(
    protos: &[impl AsRef<Path>],
    includes: &[impl AsRef<Path>],
    options: Options,
) -> io::Result<()> {
    // Only the debug form of a protox error holds the file and line.
    let located = |error: protox::Error| io::Error::other(format!("{error:?}"));
    let mut compiler = protox::Compiler::new(includes).map_err(located)?;
    compiler.include_source_info(true).include_imports(true);
    compiler.open_files(protos).map_err(located)?;
    for path in compiler.files().filter_map(|file| file.path()) {
        println!("cargo:rerun-if-changed={}", path.display());
    }

    if let Some(name) = options.descriptor_file {
        let out_dir = env::var("OUT_DIR").map_err(io::Error::other)?;
        let descriptors = compiler.encode_file_descriptor_set();
        fs::write(Path::new(&out_dir).join(name), descriptors)?;
    }

    let mut config = prost_build::Config::new();
    if options.bytes {
        config.bytes(["."]);
    }
    for message in options.public {
        config.type_attribute(message, "#[derive(serde::Serialize)] #[non_exhaustive]");
    }
    config
        .service_generator(Box::new(options))
        .compile_fds(compiler.file_descriptor_set())
}

impl prost_build::ServiceGenerator for Options {
    fn generate(&mut self, mut service: prost_build::Service, code: &mut String) {
        let methods = service.methods.drain(..).map(Method).collect();
        let service = Service(service, methods);
        let builder = CodeGenBuilder::new();
        code.push_str(&builder.generate_client(&service, "super").to_string());
        if self.server {
            code.push_str(&builder.generate_server(&service, "super").to_string());
        }
    }
}

/// A service as tonic sees it. Its Rust name (`Kv`) may differ from its wire name (`KV`).
struct Service(prost_build::Service, Vec<Method>);

impl tonic_build::Service for Service {
    type Comment = String;
    type Method = Method;

    fn name(&self) -> &str {
        &self.0.name
    }

    fn package(&self) -> &str {
        &self.0.package
    }

    fn identifier(&self) -> &str {
        &self.0.proto_name
    }

    fn methods(&self) -> &[Method] {
        &self.1
    }

    fn comment(&self) -> &[String] {
        &self.0.comments.leading
    }
}

struct Method(prost_build::Method);

impl tonic_build::Method for Method {
    type Comment = String;

    fn name(&self) -> &str {
        &self.0.name
    }

    fn identifier(&self) -> &str {
        &self.0.proto_name
    }

    fn codec_path(&self) -> &str {
        "tonic_prost::ProstCodec"
    }

    fn client_streaming(&self) -> bool {
        self.0.client_streaming
    }

    fn server_streaming(&self) -> bool {
        self.0.server_streaming
    }

    fn comment(&self) -> &[String] {
        &self.0.comments.leading
    }

    fn request_response_name(&self, module: &str, _: bool) -> (TokenStream, TokenStream) {
        let path = |name: &str| {
            let is_absolute = name == "()" || name.starts_with("::");
            let path = if is_absolute {
                name.to_owned()
            } else {
                format!("{module}::{name}")
            };
            path.parse().expect("prost names a Rust type")
        };
        (path(&self.0.input_type), path(&self.0.output_type))
    }
}
