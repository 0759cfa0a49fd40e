//! Generates prost messages and tonic services from `.proto` files, in pure Rust.
//!
//! This offers the part of `tonic-prost-build`'s interface that `etcd-client` and our own build
//! script call, but parses with `protox`, so that building needs no `protoc`.

use std::error::Error;
use std::path::Path;

use proc_macro2::TokenStream;
use quote::quote;
use tonic_build::CodeGenBuilder;

pub fn configure() -> Builder {
    Builder { config: prost_build::Config::new(), build_server: true }
}

pub struct Builder {
    config: prost_build::Config,
    build_server: bool,
}

impl Builder {
    pub fn build_server(mut self, enable: bool) -> Self {
        self.build_server = enable;
        self
    }

    /// Gives access to prost's own options.
    pub fn with_config(mut self, change: impl FnOnce(&mut prost_build::Config)) -> Self {
        change(&mut self.config);
        self
    }

    pub fn compile_protos<P: AsRef<Path>>(mut self, protos: &[P], includes: &[P]) -> Result<(), Box<dyn Error>> {
        let descriptors = protox::compile(protos, includes)?;
        self.config.service_generator(Box::new(Generator { build_server: self.build_server }));
        Ok(self.config.compile_fds(descriptors)?)
    }
}

struct Generator {
    build_server: bool,
}

impl prost_build::ServiceGenerator for Generator {
    fn generate(&mut self, mut service: prost_build::Service, code: &mut String) {
        let methods = service.methods.drain(..).map(Method).collect();
        let service = Service { service, methods };
        let builder = CodeGenBuilder::new();
        code.push_str(&builder.generate_client(&service, "super").to_string());
        if self.build_server {
            code.push_str(&builder.generate_server(&service, "super").to_string());
        }
    }
}

struct Service {
    service: prost_build::Service,
    methods: Vec<Method>,
}

impl tonic_build::Service for Service {
    type Comment = String;
    type Method = Method;

    fn name(&self) -> &str {
        &self.service.name
    }

    fn package(&self) -> &str {
        &self.service.package
    }

    /// The name on the wire, which can differ from Rust's: `KV` against `Kv`.
    fn identifier(&self) -> &str {
        &self.service.proto_name
    }

    fn methods(&self) -> &[Method] {
        &self.methods
    }

    fn comment(&self) -> &[String] {
        &self.service.comments.leading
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

    fn request_response_name(&self, _module: &str, _well_known: bool) -> (TokenStream, TokenStream) {
        let in_parent = |name: &str| {
            let name: TokenStream = name.parse().expect("prost gives valid type names");
            quote!(super::#name)
        };
        (in_parent(&self.0.input_type), in_parent(&self.0.output_type))
    }
}
