//! Temporary credentials from Unity Catalog, renewed at half their life.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use chrono::Utc;
use object_store::CredentialProvider;
use object_store::aws::AwsCredential;
use object_store::azure::{AzureCredential, split_sas};
use object_store::gcp::GcpCredential;
use serde_json::Value as Json;
use tokio::sync::Mutex;
use url::Url;

use crate::unity::Unity;
use crate::{FailureKind, Result};

/// For credentials that name no end.
const DEFAULT_LIFE_MS: i64 = 600_000;

pub struct Lender {
    unity: Unity,
    pub name: String,
    pub root: Url,
    loan: Mutex<Loan>,
    /// Set once the catalog will not renew, as after the table was dropped.
    refused: AtomicBool,
}

struct Loan {
    /// The catalog's reply.
    credentials: Json,
    renew_ms: i64,
    expires_ms: i64,
}

impl Loan {
    fn new(credentials: Json) -> Self {
        let now = Utc::now().timestamp_millis();
        let expires_ms = credentials["expiration_time"].as_i64().unwrap_or(now + DEFAULT_LIFE_MS);
        Self { credentials, renew_ms: now.midpoint(expires_ms), expires_ms }
    }

    /// Nothing if the catalog has no credentials for the table.
    async fn ask(unity: &Unity, name: &str, root: &Url) -> Result<Option<Self>> {
        let credentials = unity.credentials(name, root).await?;
        let kinds = ["aws_temp_credentials", "azure_user_delegation_sas", "gcp_oauth_token"];
        Ok(kinds.iter().any(|kind| credentials[kind].is_object()).then(|| Self::new(credentials)))
    }
}

impl Lender {
    /// Nothing if the catalog has no credentials for the table.
    pub async fn new(unity: Unity, name: &str, root: &Url) -> Result<Option<Arc<Self>>> {
        let Some(loan) = Loan::ask(&unity, name, root).await? else { return Ok(None) };
        let (name, root, loan) = (name.to_owned(), root.clone(), Mutex::new(loan));
        Ok(Some(Arc::new(Self { unity, name, root, loan, refused: AtomicBool::new(false) })))
    }

    pub fn has_refused(&self) -> bool {
        self.refused.load(Ordering::Relaxed)
    }

    async fn current<C: FromReply>(&self) -> Result<Option<C>> {
        let mut loan = self.loan.lock().await;
        let now = Utc::now().timestamp_millis();
        if now >= loan.renew_ms {
            let withdrawn = format!("no longer has credentials for {}; run the job again", self.name);
            let renewed = Loan::ask(&self.unity, &self.name, &self.root).await;
            match renewed.and_then(|loan| loan.ok_or_else(|| self.unity.failure(FailureKind::StorageDenied, withdrawn)))
            {
                Ok(renewed) => *loan = renewed,
                // What we have still works, so the catalog gets time to come back.
                Err(_) if now < loan.expires_ms => loan.renew_ms = now.midpoint(loan.expires_ms),
                Err(error) => {
                    self.refused.store(error.kind != FailureKind::Transient, Ordering::Relaxed);
                    return Err(error);
                }
            }
        }
        Ok(C::from_reply(&loan.credentials))
    }
}

pub trait FromReply: Sized + Send + Sync + 'static {
    fn from_reply(reply: &Json) -> Option<Self>;
}

impl FromReply for AwsCredential {
    fn from_reply(reply: &Json) -> Option<Self> {
        let text =
            |key: &str| reply["aws_temp_credentials"][key].as_str().filter(|text| !text.is_empty()).map(String::from);
        Some(Self {
            key_id: text("access_key_id")?,
            secret_key: text("secret_access_key")?,
            token: text("session_token"),
        })
    }
}

impl FromReply for AzureCredential {
    fn from_reply(reply: &Json) -> Option<Self> {
        split_sas(reply["azure_user_delegation_sas"]["sas_token"].as_str()?).ok().map(Self::SASToken)
    }
}

impl FromReply for GcpCredential {
    fn from_reply(reply: &Json) -> Option<Self> {
        Some(Self { bearer: reply["gcp_oauth_token"]["oauth_token"].as_str()?.to_owned() })
    }
}

/// A lender's credentials in one store's form.
pub struct Borrowed<C>(Arc<Lender>, PhantomData<C>);

impl<C> Borrowed<C> {
    pub fn new(lender: Arc<Lender>) -> Self {
        Self(lender, PhantomData)
    }
}

impl<C> fmt::Debug for Borrowed<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Borrowed")
    }
}

#[async_trait::async_trait]
impl<C: FromReply> CredentialProvider for Borrowed<C> {
    type Credential = C;

    async fn get_credential(&self) -> object_store::Result<Arc<C>> {
        let denied = |source| object_store::Error::Unauthenticated { path: self.0.name.clone(), source };
        match self.0.current().await {
            Ok(Some(credential)) => Ok(Arc::new(credential)),
            Ok(None) => Err(denied("the catalog's credentials are for another kind of store".into())),
            Err(error) if error.kind == FailureKind::Transient => {
                Err(object_store::Error::Generic { store: "catalog", source: error.into() })
            }
            Err(error) => Err(denied(error.into())),
        }
    }
}
