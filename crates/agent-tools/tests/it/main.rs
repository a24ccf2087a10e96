//! Tools, as their authors and their callers use them.

mod arguments;
mod mcp;
mod schemas;
mod toolbox;
