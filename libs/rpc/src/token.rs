//! The shared bearer token: sending it, and checking it.

use deltasplit_common::terms::{TOKEN, TOKEN_FILE, TOKEN_VARIABLE};
use deltasplit_common::{Error, FailureKind, Result};
use subtle::ConstantTimeEq;
use tonic::metadata::{Ascii, MetadataValue};
use tonic::{Request, Status};

/// The secret that a cluster's servers and clients share. Without one, it sends nothing and admits everyone.
#[derive(Clone, Default)]
pub struct Token {
    header: Option<MetadataValue<Ascii>>,
}

const SCHEME: &str = "Bearer ";

impl Token {
    fn refusal() -> Error {
        let ways = format_args!("{TOKEN}, {TOKEN_FILE} or {TOKEN_VARIABLE}");
        Error::new(
            FailureKind::Denied,
            format_args!("the token is missing or wrong; give the servers' token with {ways}"),
        )
    }

    pub fn new(secret: &str) -> Result<Self> {
        let invalid = || Error::request("a token must be printable ASCII without spaces, and not empty");
        if secret.is_empty() || !secret.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(invalid());
        }
        let mut header: MetadataValue<Ascii> = format!("{SCHEME}{secret}").parse().map_err(|_| invalid())?;
        header.set_sensitive(true);
        Ok(Self { header: Some(header) })
    }

    pub fn is_set(&self) -> bool {
        self.header.is_some()
    }

    pub fn secret(&self) -> Option<&[u8]> {
        self.header.as_ref().map(|header| &header.as_bytes()[SCHEME.len()..])
    }

    /// Checks the value of an `authorization` header.
    pub fn admits(&self, header: Option<&[u8]>) -> bool {
        let offered = header.and_then(|header| header.split_at_checked(SCHEME.len()));
        match offered {
            Some((scheme, secret)) if scheme.eq_ignore_ascii_case(SCHEME.as_bytes()) => self.is(secret),
            _ => !self.is_set(),
        }
    }

    /// Whether `secret` is accepted. The comparison takes the same time however much of it is right.
    pub fn is(&self, secret: &[u8]) -> bool {
        self.secret().is_none_or(|ours| ours.ct_eq(secret).into())
    }

    /// An interceptor for servers, which refuses calls without the token.
    pub fn guard(&self) -> impl Fn(Request<()>) -> Result<Request<()>, Status> + Clone + use<> {
        let token = self.clone();
        move |request| {
            let header = request.metadata().get("authorization").map(MetadataValue::as_bytes);
            if token.admits(header) { Ok(request) } else { Err(Status::unauthenticated(Self::refusal().to_string())) }
        }
    }
}

/// The interceptor for clients.
impl tonic::service::Interceptor for Token {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(header) = &self.header {
            request.metadata_mut().insert("authorization", header.clone());
        }
        Ok(request)
    }
}
