//! Follows S3 to a bucket's own region, when the one that was configured is another.

use std::sync::OnceLock;

use http::header::AUTHORIZATION;
use object_store::aws::{AwsAuthorizer, AwsCredentialProvider};
use object_store::client::{HttpClient, HttpError, HttpErrorKind, HttpRequest, HttpResponse};

#[derive(Debug, Default)]
pub(super) struct Region {
    configured: String,
    /// The bucket's real region, once S3 has named one that differs from `configured`.
    actual: OnceLock<String>,
    /// The store's credentials, for signing a redirected request again. They are set once the store is built.
    pub credentials: OnceLock<AwsCredentialProvider>,
}

fn failure(error: impl std::error::Error + Send + Sync + 'static) -> HttpError {
    HttpError::new(HttpErrorKind::Unknown, error)
}

impl Region {
    pub fn new(configured: String) -> Self {
        Self { configured, ..Self::default() }
    }

    pub async fn send(&self, client: &HttpClient, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let region = match self.actual.get() {
            Some(region) => region,
            None => {
                let response = client.execute(request.clone()).await?;
                let Some(named) = self.named_by(&response) else { return Ok(response) };
                self.actual.get_or_init(|| named.to_owned())
            }
        };
        client.execute(self.redirect(request, region).await?).await
    }

    /// The region that `response` redirects to. S3 answers 301 at another region's host, and 400 to a signature for
    /// another region.
    fn named_by<'a>(&self, response: &'a HttpResponse) -> Option<&'a str> {
        let region = response.headers().get("x-amz-bucket-region")?.to_str().ok()?;
        // Accept only a plain name, since it becomes part of a host name.
        let is_plain = !region.is_empty() && region.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        (matches!(response.status().as_u16(), 301 | 400) && is_plain && region != self.configured).then_some(region)
    }

    async fn redirect(&self, mut request: HttpRequest, region: &str) -> Result<HttpRequest, HttpError> {
        *request.uri_mut() =
            in_region(&request.uri().to_string(), &self.configured, region).parse().map_err(failure)?;
        let was_signed = request.headers_mut().remove(AUTHORIZATION).is_some();
        let Some(credentials) = self.credentials.get().filter(|_| was_signed) else { return Ok(request) };
        let credential = credentials.get_credential().await.map_err(failure)?;
        let digest = request.headers().get("x-amz-content-sha256").and_then(|hex| from_hex(hex.to_str().ok()?));
        let authorizer = AwsAuthorizer::new(&credential, "s3", region).with_sign_payload(digest.is_some());
        authorizer.try_authorize(&mut request, digest.as_deref()).map_err(failure)?;
        Ok(request)
    }
}

/// Moves `url` to the `new` region. Only AWS's own hosts change; any other endpoint stays as its operator set it.
fn in_region(url: &str, old: &str, new: &str) -> String {
    let (host, path) = url.split_at(url.match_indices('/').nth(2).map_or(url.len(), |(at, _)| at));
    host.replace(&format!(".{old}.amazonaws.com"), &format!(".{new}.amazonaws.com")) + path
}

fn from_hex(hex: &str) -> Option<Vec<u8>> {
    (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(hex.get(at..at + 2)?, 16).ok()).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_host_moves() {
        let moved = |url| super::in_region(url, "us-east-1", "eu-west-1");
        assert_eq!(
            moved("https://s3.us-east-1.amazonaws.com/b/a.us-east-1.amazonaws.com"),
            "https://s3.eu-west-1.amazonaws.com/b/a.us-east-1.amazonaws.com"
        );
        assert_eq!(moved("http://127.0.0.1:9000/b/k"), "http://127.0.0.1:9000/b/k");
    }
}
