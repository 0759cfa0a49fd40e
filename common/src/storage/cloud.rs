//! Clients for S3, Azure and GCS, configured from the environment and from `KEY=VALUE` options.

use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use object_store::aws::AmazonS3ConfigKey;
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::{BackoffConfig, ClientConfigKey, ClientOptions, ObjectStore, RetryConfig};
use url::Url;

use super::answers::Connector;
use super::lent::{Borrowed, Lender};
use crate::{Error, Result, names};

const AWS_PROFILE_KEYS: [&str; 2] = ["aws_profile", "profile"];
const AZURE_CONNECTION_KEYS: [&str; 2] = ["azure_storage_connection_string", "connection_string"];

/// Has no `Debug`, because the values are secrets.
#[derive(Clone, Default)]
pub struct Options(Vec<(String, String)>);

impl Options {
    pub fn parse(pairs: &[String]) -> Result<Self> {
        let mut options = Vec::new();
        for pair in pairs.iter().filter(|pair| !pair.trim().is_empty()) {
            let (key, value) = pair
                .split_once('=')
                .ok_or_else(|| Error::request("a storage option must be KEY=VALUE, such as aws_region=eu-north-1"))?;
            let key = key.trim().to_ascii_lowercase();
            let known = key.parse::<AmazonS3ConfigKey>().is_ok()
                || key.parse::<AzureConfigKey>().is_ok()
                || key.parse::<GoogleConfigKey>().is_ok()
                || AWS_PROFILE_KEYS.iter().chain(&AZURE_CONNECTION_KEYS).any(|ours| *ours == key);
            if !known {
                let key = names::excerpt(&key);
                return Err(Error::request(format_args!(
                    "unknown storage option \"{key}\"; docs/storage.md lists them"
                )));
            }
            options.push((key, value.to_owned()));
        }
        Ok(Self(options))
    }

    pub(super) fn for_store<K: FromStr>(&self) -> impl Iterator<Item = (K, &str)> {
        self.0.iter().filter_map(|(key, value)| Some((key.parse().ok()?, value.as_str())))
    }

    pub(super) fn aws_profile(&self) -> Option<&str> {
        self.last_of(&AWS_PROFILE_KEYS)
    }

    fn last_of(&self, keys: &[&str]) -> Option<&str> {
        self.0.iter().rev().find(|(key, _)| keys.contains(&key.as_str())).map(|(_, value)| value.as_str())
    }
}

/// The variables whose names start with `prefix`, as options. An empty one counts as unset.
pub(super) fn environment(prefix: &str) -> Options {
    let text =
        std::env::vars_os().filter_map(|(key, value)| Some((key.into_string().ok()?, value.into_string().ok()?)));
    let set = text.filter(|(key, value)| key.starts_with(prefix) && !value.is_empty());
    Options(set.map(|(key, value)| (key.to_ascii_lowercase(), value)).collect())
}

/// Brief, because the scheduler retries too, and can do so on another worker.
pub(super) fn retry_config() -> RetryConfig {
    let backoff =
        BackoffConfig { init_backoff: Duration::from_millis(50), max_backoff: Duration::from_secs(2), base: 3.0 };
    RetryConfig { backoff, max_retries: 6, retry_timeout: Duration::from_secs(90) }
}

/// Times out on silence, since a large checkpoint can take minutes to arrive.
pub(super) fn client_options() -> ClientOptions {
    ClientOptions::new().with_timeout(Duration::from_secs(3600)).with_read_timeout(Duration::from_secs(60))
}

/// Whoever names an `http://` endpoint means it.
pub(super) fn is_plain_http(endpoint: Option<String>) -> bool {
    endpoint.is_some_and(|endpoint| endpoint.starts_with("http://"))
}

pub(super) async fn connect(url: &Url, options: &Options, lender: Option<Arc<Lender>>) -> Result<Arc<dyn ObjectStore>> {
    macro_rules! build {
        ($builder:expr) => {
            match lender {
                Some(lender) => $builder.with_credentials(Arc::new(Borrowed::new(lender))),
                None => $builder,
            }
            .build()
            .map(|store| Arc::new(store) as _)
        };
    }
    let store: object_store::Result<Arc<dyn ObjectStore>> = match url.scheme() {
        "s3" => super::aws::connect(url, options, lender).await.map(|store| Arc::new(store) as _),
        "gs" => build!(google(url, options).with_http_connector(Connector::Google)),
        _ => build!(azure(url, options)?.with_http_connector(Connector::Azure(Arc::default()))),
    };
    store.map_err(|error| Error::request(format_args!("the storage settings for {url} are wrong: {error}")))
}

fn google(url: &Url, options: &Options) -> GoogleCloudStorageBuilder {
    use GoogleConfigKey::{ApplicationCredentials, BearerToken, ServiceAccount, ServiceAccountKey};
    let is_credential =
        |key: &_| matches!(key, ApplicationCredentials | BearerToken | ServiceAccount | ServiceAccountKey);
    let replaced = options.for_store().any(|(key, _)| is_credential(&key));
    let environment = environment("GOOGLE_");
    let mut builder = GoogleCloudStorageBuilder::new()
        .with_url(url.as_str())
        .with_retry(retry_config())
        .with_client_options(client_options().with_allow_http(true));
    let inherited = environment.for_store().filter(|(key, _)| !(replaced && is_credential(key)));
    for (key, value) in inherited.chain(options.for_store()) {
        builder = builder.with_config(key, value);
    }
    builder
}

fn azure(url: &Url, options: &Options) -> Result<MicrosoftAzureBuilder> {
    let mut builder = MicrosoftAzureBuilder::new().with_retry(retry_config()).with_client_options(client_options());
    if let Ok(endpoint) = std::env::var("IDENTITY_ENDPOINT") {
        builder = builder.with_msi_endpoint(endpoint);
    }
    use AzureConfigKey::{AccessKey, ClientSecret, FederatedTokenFile, SasKey, Token, UseAzureCli};
    let is_credential =
        |key: &_| matches!(key, AccessKey | ClientSecret | FederatedTokenFile | SasKey | Token | UseAzureCli);
    let (environment, given) = (environment("AZURE_"), azure_settings(options));
    // The builder ranks credentials by kind, so one in the environment could beat one in an option.
    let replaced = given.iter().any(|(key, _)| is_credential(key));
    let mut settings = azure_settings(&environment);
    settings.retain(|(key, _)| !(replaced && is_credential(key)));
    settings.extend(given);
    let has_credential = settings.iter().any(|(key, _)| is_credential(key));
    for (key, value) in settings {
        builder = builder.with_config(key, value);
    }
    let endpoint = builder.get_config_value(&AzureConfigKey::Endpoint);
    let host = url.host_str().unwrap_or_default();
    builder = match host.split_once('.') {
        // Another cloud's hosts are reached only through an endpoint that the operator set, never
        // through the URL, which would let a job choose who gets our credentials.
        Some((account, _)) if let Some(endpoint) = &endpoint => {
            check_account(account, endpoint, builder.get_config_value(&AzureConfigKey::AccountName))?;
            builder.with_account(account).with_container_name(url.username())
        }
        _ => builder.with_url(url.as_str()),
    };
    if is_plain_http(endpoint) {
        builder = builder.with_config(AzureConfigKey::Client(ClientConfigKey::AllowHttp), "true");
    }
    let cli_folder =
        std::env::var_os("AZURE_CONFIG_DIR").map(Into::into).or(std::env::home_dir().map(|home| home.join(".azure")));
    if !has_credential && cli_folder.is_some_and(|folder| folder.join("azureProfile.json").exists()) {
        builder = builder.with_use_azure_cli(true);
    }
    Ok(builder)
}

/// An endpoint serves one account, whose blobs must not pass for those of the account that a URL names.
fn check_account(wanted: &str, endpoint: &str, configured: Option<String>) -> Result<()> {
    let in_endpoint = Url::parse(endpoint).ok().and_then(|endpoint| {
        let in_host = endpoint.domain().and_then(|host| host.split_once(".blob.").or(host.split_once(".dfs.")));
        let in_host = in_host.and_then(|(start, _)| start.split('.').next());
        // An emulator has it in the path.
        let in_path = endpoint.path_segments()?.next().filter(|first| !first.is_empty());
        in_host.or(in_path).map(str::to_owned)
    });
    let known: Vec<_> = configured.into_iter().chain(in_endpoint).collect();
    match known.first() {
        Some(served) if !known.iter().any(|account| account.eq_ignore_ascii_case(wanted)) => {
            Err(Error::request(format_args!(
                "the location is in the storage account \"{wanted}\", but the Azure endpoint that is set serves \"{served}\"; \
             set the endpoint or connection string of \"{wanted}\", or none"
            )))
        }
        _ => Ok(()),
    }
}

fn azure_settings(options: &Options) -> Vec<(AzureConfigKey, &str)> {
    // The Azure CLI has its own names for these two.
    let aliases =
        [(AzureConfigKey::AccountName, "azure_storage_account"), (AzureConfigKey::AccessKey, "azure_storage_key")];
    let aliased = aliases.into_iter().filter_map(|(key, name)| Some((key, options.last_of(&[name])?)));
    let connection = options.last_of(&AZURE_CONNECTION_KEYS).unwrap_or_default();
    aliased.chain(connection_settings(connection)).chain(options.for_store()).collect()
}

fn connection_settings(connection: &str) -> impl Iterator<Item = (AzureConfigKey, &str)> {
    connection.split(';').filter_map(|setting| {
        let (name, value) = setting.trim().split_once('=')?;
        let key = match name.to_ascii_lowercase().as_str() {
            "accountname" => AzureConfigKey::AccountName,
            "accountkey" => AzureConfigKey::AccessKey,
            "sharedaccesssignature" => AzureConfigKey::SasKey,
            "blobendpoint" => AzureConfigKey::Endpoint,
            "usedevelopmentstorage" => AzureConfigKey::UseEmulator,
            _ => return None,
        };
        Some((key, value))
    })
}
