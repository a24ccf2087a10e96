//! Where the repo is, and which outside index may search it.

use std::num::NonZeroU64;

use secrecy::SecretString;

/// The settings of a [`Repo`](crate::Repo).
#[derive(Debug, Clone, clap::Args)]
#[command(about = None, long_about = None)]
pub struct RepoSettings {
    /// The markdown repo: a folder, or a git URL to clone and keep fresh
    #[arg(long, env = "FORGE_REPO", hide_env_values = true)]
    pub repo: Option<SecretString>,

    /// The branch to follow, if not the git repo's default one
    #[arg(long, env = "FORGE_REPO_BRANCH")]
    pub repo_branch: Option<String>,

    /// Seconds between fetches of a git repo
    #[arg(long, env = "FORGE_REPO_FETCH_SECONDS", default_value_t = FETCH_SECONDS)]
    pub repo_fetch_seconds: NonZeroU64,

    /// The phases in which a project is finished, comma-separated
    #[arg(long, env = "FORGE_FINISHED_PHASES", value_delimiter = ',', default_value = FINISHED)]
    pub finished_phases: Vec<String>,

    #[command(flatten)]
    pub typesense: TypesenseSettings,

    /// If set, only this folder's files are read. The rest are listed, and can be included.
    #[arg(skip)]
    pub only_folder: Option<&'static str>,
}

const FETCH_SECONDS: NonZeroU64 = NonZeroU64::new(30).unwrap();
const FINISHED: &str = "Done";

impl RepoSettings {
    /// The defaults, for a folder or a git URL.
    pub fn new(location: impl AsRef<std::ffi::OsStr>) -> Self {
        Self { repo: Some(location.as_ref().to_string_lossy().as_ref().into()), ..Self::default() }
    }
}

impl Default for RepoSettings {
    fn default() -> Self {
        Self {
            repo: None,
            repo_branch: None,
            repo_fetch_seconds: FETCH_SECONDS,
            finished_phases: vec![FINISHED.into()],
            typesense: TypesenseSettings::default(),
            only_folder: None,
        }
    }
}

/// An existing Typesense index of the repo. Forge only reads it.
#[derive(Debug, Clone, Default, clap::Args)]
#[command(about = None, long_about = None)]
pub struct TypesenseSettings {
    /// A Typesense server that indexes the repo, such as http://typesense:8108
    #[arg(long, env = "TYPESENSE_URL", hide_env_values = true)]
    pub typesense_url: Option<String>,

    /// A key that may search the collection
    #[arg(long, env = "TYPESENSE_API_KEY", hide_env_values = true)]
    pub typesense_api_key: Option<SecretString>,

    /// The collection to search [default: forge]
    #[arg(long, env = "TYPESENSE_COLLECTION")]
    pub typesense_collection: Option<String>,

    /// The fields to search, comma-separated; name an embedding field for semantic search
    /// [default: the text field]
    #[arg(long, env = "TYPESENSE_QUERY_BY")]
    pub typesense_query_by: Option<String>,

    /// The field that holds a passage's text [default: content]
    #[arg(long, env = "TYPESENSE_TEXT_FIELD")]
    pub typesense_text_field: Option<String>,

    /// The field that holds its file's path [default: path]
    #[arg(long, env = "TYPESENSE_PATH_FIELD")]
    pub typesense_path_field: Option<String>,

    /// The field that holds its heading [default: heading]
    #[arg(long, env = "TYPESENSE_HEADING_FIELD")]
    pub typesense_heading_field: Option<String>,
}

/// A setting's value, unless it is blank, as compose and Railway leave an unset variable.
pub(crate) fn given(value: Option<&str>) -> Option<&str> {
    value.map(str::trim).filter(|value| !value.is_empty())
}
