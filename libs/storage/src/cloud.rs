//! Clients for S3, Azure and GCS, configured from the environment and from `KEY=VALUE` options.

use std::sync::Arc;

use deltasplit_common::{Error, Result};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::{ClientConfigKey, ObjectStore};
use url::Url;

use super::answers::Connector;
use super::options::{AZURE_CONNECTION_KEYS, Options, client_options, environment, is_plain_http, retry_config};
use super::vended_credentials::{TableCredentials, VendedProvider};

pub(super) async fn connect(
    url: &Url,
    options: &Options,
    credentials: Option<Arc<TableCredentials>>,
) -> Result<Arc<dyn ObjectStore>> {
    macro_rules! build {
        ($builder:expr) => {
            match credentials {
                Some(credentials) => $builder.with_credentials(Arc::new(VendedProvider::new(credentials))),
                None => $builder,
            }
            .build()
            .map(|store| Arc::new(store) as _)
        };
    }
    let store: object_store::Result<Arc<dyn ObjectStore>> = match url.scheme() {
        "s3" => super::aws::connect(url, options, credentials).await.map(|store| Arc::new(store) as _),
        "gs" => build!(google(url, options).with_http_connector(Connector::Google)),
        _ => build!(azure(url, options)?.with_http_connector(Connector::Azure(Arc::default()))),
    };
    store.map_err(|error| {
        Error::request(format_args!("the storage settings for {url} are wrong: {error}")).caused_by(error)
    })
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

/// Refuses a URL that names another account than the endpoint serves, so that one account's blobs are not taken for
/// another's.
fn check_account(wanted: &str, endpoint: &str, configured: Option<String>) -> Result<()> {
    let in_endpoint = Url::parse(endpoint).ok().and_then(|endpoint| {
        let in_host = endpoint.domain().and_then(|host| host.split_once(".blob.").or(host.split_once(".dfs.")));
        let in_host = in_host.and_then(|(start, _)| start.split('.').next());
        // An emulator has the account in its path.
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
