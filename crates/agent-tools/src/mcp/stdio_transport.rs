//! MCP on stdin and stdout, for desktop clients. Logs must go to stderr.

use std::io;

use rmcp::service::ServerInitializeError;
use rmcp::{ServerHandler, ServiceExt};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream};

use super::MAX_REQUEST_BYTES;
use crate::json::mend_surrogates;

const PIPE_BYTES: usize = 64 * 1024;

pub(super) async fn serve(handler: impl ServerHandler) -> io::Result<()> {
    let (requests, pipe) = tokio::io::duplex(PIPE_BYTES);
    let session = async {
        match handler.serve((requests, tokio::io::stdout())).await {
            Ok(session) => session.waiting().await.map(drop).map_err(io::Error::other),
            Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
            Err(error) => Err(io::Error::other(error)),
        }
    };
    tokio::select! {
        ended = session => ended,
        // At the end of input the session goes on, to answer what it has been asked.
        Err(error) = forward_stdin(pipe) => Err(error),
    }
}

async fn forward_stdin(mut pipe: DuplexStream) -> io::Result<()> {
    let mut stdin = BufReader::new(tokio::io::stdin());
    loop {
        let mut line = Vec::new();
        (&mut stdin).take(MAX_REQUEST_BYTES as u64 + 1).read_until(b'\n', &mut line).await?;
        if line.is_empty() {
            return Ok(());
        }
        if line.len() > MAX_REQUEST_BYTES {
            let limit = MAX_REQUEST_BYTES >> 20;
            return Err(io::Error::other(format!(
                "a request is larger than the limit of {limit} MiB"
            )));
        }
        mend_surrogates(&mut line);
        pipe.write_all(&line).await?;
    }
}
