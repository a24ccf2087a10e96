//! An ordered set of tools, and the ways to combine such sets.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use serde_json::Value;

use crate::{Manifest, Tool, ToolError};

/// Tools in a fixed order, each name once. A clone shares them.
pub struct Toolbox<C> {
    tools: Arc<[Tool<C>]>,
}

impl<C: 'static> Toolbox<C> {
    /// Of two tools with one name the first is kept, so that a later group can shadow nothing.
    pub fn new(tools: impl IntoIterator<Item = Tool<C>>) -> Self {
        let mut names = HashSet::new();
        Self { tools: tools.into_iter().filter(|t| names.insert(t.name().to_owned())).collect() }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Tool<C>> {
        self.tools.iter()
    }

    pub fn manifests(&self) -> impl ExactSizeIterator<Item = &Manifest> {
        self.iter().map(Tool::manifest)
    }

    pub fn get(&self, name: &str) -> Option<&Tool<C>> {
        self.iter().find(|tool| tool.name() == name)
    }

    /// As [`get`](Self::get), with an error that lists the tools that do exist.
    pub fn find(&self, name: &str) -> Result<&Tool<C>, ToolError> {
        self.get(name).ok_or_else(|| {
            let names: Vec<_> = self.iter().map(Tool::name).collect();
            let cure = match names.as_slice() {
                [] => "No tools are available".to_owned(),
                names => format!("Call one of: {}", names.join(", ")),
            };
            ToolError::new(format_args!("There is no tool named `{name:.100}`. {cure}."))
        })
    }

    /// Calls a tool in process. `arguments` is an object, its JSON text, or null for none.
    pub async fn call(&self, name: &str, context: C, arguments: Value) -> Result<Value, ToolError> {
        self.find(name)?.call(context, arguments).await
    }

    /// These tools, then those of `other`.
    pub fn merge(&self, other: &Self) -> Self {
        self.iter().chain(other.iter()).cloned().collect()
    }

    /// The tools that `keep` accepts.
    pub fn filter(&self, mut keep: impl FnMut(&Manifest) -> bool) -> Self {
        self.iter().filter(|tool| keep(tool.manifest())).cloned().collect()
    }

    /// The same tools with `prefix`, such as `forge-discovery__`, before each name.
    pub fn prefixed(&self, prefix: &str) -> Self {
        let rename = |manifest: &mut Manifest| manifest.name.insert_str(0, prefix);
        self.iter().map(|tool| tool.clone().edit(rename)).collect()
    }
}

impl<C: 'static> FromIterator<Tool<C>> for Toolbox<C> {
    fn from_iter<I: IntoIterator<Item = Tool<C>>>(tools: I) -> Self {
        Self::new(tools)
    }
}

impl<C> Default for Toolbox<C> {
    fn default() -> Self {
        Self { tools: Arc::default() }
    }
}

impl<C> Clone for Toolbox<C> {
    fn clone(&self) -> Self {
        Self { tools: Arc::clone(&self.tools) }
    }
}

impl<C> fmt::Debug for Toolbox<C> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.tools.fmt(formatter)
    }
}
