//! Temporary credentials that a catalog vends for reading one table. They are renewed at half their life.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use chrono::Utc;
use deltasplit_common::{Error, FailureKind, Result};
use object_store::CredentialProvider;
use object_store::aws::AwsCredential;
use object_store::azure::AzureCredential;
use object_store::gcp::GcpCredential;
use tokio::sync::Mutex;
use url::Url;

/// A catalog that hands out credentials for its tables.
#[async_trait::async_trait]
pub trait CredentialVendor: Send + Sync {
    /// Asks for credentials to read the table `name`, which must be at `root`. Returns `None` if there are none.
    async fn vend(&self, name: &str, root: &Url) -> Result<Option<VendedCredentials>>;

    /// How messages refer to the catalog.
    fn label(&self) -> String;
}

/// The credentials that a catalog vends. Only the field for the kind of store that holds the table is set.
pub struct VendedCredentials {
    pub aws: Option<Arc<AwsCredential>>,
    pub azure: Option<Arc<AzureCredential>>,
    pub gcp: Option<Arc<GcpCredential>>,
    pub expires_ms: i64,
}

/// Keeps one table's credentials fresh.
pub struct TableCredentials {
    vendor: Arc<dyn CredentialVendor>,
    pub name: String,
    pub root: Url,
    /// The latest credentials, and the time in milliseconds at which they are to be renewed.
    current: Mutex<(VendedCredentials, i64)>,
    /// Set once the catalog will not renew, as after the table was dropped.
    refused: AtomicBool,
}

fn halfway_to(expires_ms: i64) -> i64 {
    Utc::now().timestamp_millis().midpoint(expires_ms)
}

impl TableCredentials {
    /// Fetches a table's first credentials. Returns `None` if the catalog has none for it.
    pub async fn new(vendor: Arc<dyn CredentialVendor>, name: &str, root: &Url) -> Result<Option<Arc<Self>>> {
        let Some(vended) = vendor.vend(name, root).await? else { return Ok(None) };
        let renew_ms = halfway_to(vended.expires_ms);
        let (name, root, current) = (name.to_owned(), root.clone(), Mutex::new((vended, renew_ms)));
        Ok(Some(Arc::new(Self { vendor, name, root, current, refused: AtomicBool::new(false) })))
    }

    pub fn has_refused(&self) -> bool {
        self.refused.load(Ordering::Relaxed)
    }

    async fn current<C: StoreCredential>(&self) -> Result<Option<Arc<C>>> {
        let (vended, renew_ms) = &mut *self.current.lock().await;
        let now = Utc::now().timestamp_millis();
        if now >= *renew_ms {
            let withdrawn = || {
                let (catalog, name) = (self.vendor.label(), &self.name);
                let why = format_args!("{catalog} no longer has credentials for {name}; run the job again");
                Error::new(FailureKind::StorageDenied, why)
            };
            match self.vendor.vend(&self.name, &self.root).await.and_then(|renewed| renewed.ok_or_else(withdrawn)) {
                Ok(renewed) => *vended = renewed,
                // The current credentials still work, so use them and give the catalog time to come back.
                Err(_) if now < vended.expires_ms => {}
                Err(error) => {
                    self.refused.store(error.kind != FailureKind::Transient, Ordering::Relaxed);
                    return Err(error);
                }
            }
            *renew_ms = halfway_to(vended.expires_ms);
        }
        Ok(C::among(vended))
    }
}

/// The credential of one kind of store.
pub trait StoreCredential: Sized + Send + Sync + 'static {
    fn among(vended: &VendedCredentials) -> Option<Arc<Self>>;
}

impl StoreCredential for AwsCredential {
    fn among(vended: &VendedCredentials) -> Option<Arc<Self>> {
        vended.aws.clone()
    }
}

impl StoreCredential for AzureCredential {
    fn among(vended: &VendedCredentials) -> Option<Arc<Self>> {
        vended.azure.clone()
    }
}

impl StoreCredential for GcpCredential {
    fn among(vended: &VendedCredentials) -> Option<Arc<Self>> {
        vended.gcp.clone()
    }
}

/// Gives a table's credentials to `object_store`, which asks before each request.
pub struct VendedProvider<C>(Arc<TableCredentials>, PhantomData<C>);

impl<C> VendedProvider<C> {
    pub fn new(credentials: Arc<TableCredentials>) -> Self {
        Self(credentials, PhantomData)
    }
}

impl<C> fmt::Debug for VendedProvider<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("VendedProvider")
    }
}

#[async_trait::async_trait]
impl<C: StoreCredential> CredentialProvider for VendedProvider<C> {
    type Credential = C;

    async fn get_credential(&self) -> object_store::Result<Arc<C>> {
        let denied = |source| object_store::Error::Unauthenticated { path: self.0.name.clone(), source };
        match self.0.current().await {
            Ok(Some(credential)) => Ok(credential),
            Ok(None) => Err(denied("the catalog's credentials are for another kind of store".into())),
            Err(error) if error.kind == FailureKind::Transient => {
                Err(object_store::Error::Generic { store: "catalog", source: error.into() })
            }
            Err(error) => Err(denied(error.into())),
        }
    }
}
