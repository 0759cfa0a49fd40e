//! Deletes blobs one by one where there is no Blob Batch, as on OneLake.
//!
//! `object_store` sends every delete as a batch. Each part of one is a whole request with its own
//! signature, so it can be sent by itself.

use std::sync::atomic::{AtomicBool, Ordering};

use http::header::CONTENT_TYPE;
use http::{StatusCode, Uri};
use object_store::client::{HttpClient, HttpError, HttpErrorKind, HttpRequest, HttpRequestBody, HttpResponse};

const ALL_DELETED: &str =
    "--done\r\nContent-Type: application/http\r\nContent-ID: 0\r\n\r\nHTTP/1.1 202 Accepted\r\n\r\n\r\n--done--\r\n";

#[derive(Debug, Default)]
pub(super) struct BlobBatches {
    are_refused: AtomicBool,
}

impl BlobBatches {
    pub async fn send(&self, client: &HttpClient, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        if !request.uri().query().is_some_and(|query| query.split('&').any(|pair| pair == "comp=batch")) {
            return client.execute(request).await;
        }
        if !self.are_refused.load(Ordering::Relaxed) {
            let response = client.execute(request.clone()).await?;
            if !matches!(response.status(), StatusCode::BAD_REQUEST | StatusCode::NOT_IMPLEMENTED) {
                return Ok(response);
            }
            self.are_refused.store(true, Ordering::Relaxed);
        }
        let failure = |error| HttpError::new(HttpErrorKind::Unknown, error);
        for delete in deletes_of(&request).map_err(failure)? {
            let response = client.execute(delete).await?;
            if !response.status().is_success() && response.status() != StatusCode::NOT_FOUND {
                return Ok(response);
            }
        }
        let response = http::Response::builder().status(StatusCode::ACCEPTED);
        response
            .header(CONTENT_TYPE, "multipart/mixed; boundary=done")
            .body(ALL_DELETED.to_owned().into())
            .map_err(failure)
    }
}

fn deletes_of(batch: &HttpRequest) -> Result<Vec<HttpRequest>, http::Error> {
    let body = String::from_utf8_lossy(batch.body().as_bytes().map_or(&[], |bytes| bytes));
    let delete = |part: &str| {
        let mut lines = part.lines().take_while(|line| !line.is_empty());
        let target = lines.next().unwrap_or_default().trim_end_matches(" HTTP/1.1");
        let headers = lines.filter_map(|line| line.split_once(": "));
        let request = http::Request::delete(blob_url(batch.uri(), target));
        headers.fold(request, |request, (name, value)| request.header(name, value)).body(HttpRequestBody::empty())
    };
    body.split("\r\nDELETE ").skip(1).map(delete).collect()
}

/// The URL of the blob that a batch's part names. Its `target` starts somewhere in the container's path, which for an
/// emulator also has the account.
fn blob_url(container: &Uri, target: &str) -> String {
    let (path, target) = (container.path().trim_end_matches('/'), target.split('?').next().unwrap_or_default());
    let mut starts = path.match_indices('/').map(|(at, _)| at);
    let start = starts.find(|at| target.strip_prefix(&path[*at..]).is_some_and(|blob| blob.starts_with('/')));
    // What is left of the query is a shared access signature.
    let pairs = container.query().unwrap_or_default().split('&');
    let signature: Vec<_> = pairs.filter(|pair| !matches!(*pair, "restype=container" | "comp=batch")).collect();
    let (scheme, host) =
        (container.scheme_str().unwrap_or_default(), container.authority().map_or("", |host| host.as_str()));
    let url = format!("{scheme}://{host}{}{target}", &path[..start.unwrap_or(0)]);
    if signature.is_empty() { url } else { format!("{url}?{}", signature.join("&")) }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_blob_is_found_below_its_container() {
        let cases = [
            ("https://h/c?restype=container&comp=batch", "/c/a/b", "https://h/c/a/b"),
            ("http://h/account/c?restype=container&comp=batch&sig=x", "/c/b", "http://h/account/c/b?sig=x"),
            ("http://h/account/c?restype=container&comp=batch", "/account/c/b", "http://h/account/c/b"),
        ];
        for (container, target, url) in cases {
            assert_eq!(super::blob_url(&container.parse().unwrap(), target), url);
        }
    }
}
