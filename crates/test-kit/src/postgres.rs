//! A private Postgres server, for tests and for `cargo run`.

mod download;
mod installation;

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::Signal;
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::sync::OnceCell;
use uuid::Uuid;

use self::installation::Installation;
use crate::eventually::poll;
use crate::free_port;
use crate::log_file::LogFile;
use crate::tether::{Tether, exit_of, send};

const USER: &str = "forge";
/// One that every machine has, and that knows the letter case of more than ASCII.
const LOCALE: &str = if cfg!(target_os = "macos") { "en_US.UTF-8" } else { "C.UTF-8" };
const SETTINGS: &[&str] = &["listen_addresses=127.0.0.1", "max_connections=500"];
/// Commits still reach the kernel, so they survive [`Postgres::crash`].
const TEMPORARY_SETTINGS: &[&str] = &["fsync=off", "full_page_writes=off", "shared_buffers=64MB"];

/// Sends the signal `$1`, waits until the server has removed its lock file `$2`, and removes the
/// scratch folder `$3`.
const RELEASE: &str = r#"kill -s "$1" 0
    tries=400; while [ -e "$2" ] && [ $((tries -= 1)) -gt 0 ]; do sleep 0.05; done
    rm -rf "$3""#;

/// A server on a Unix socket and a loopback port. It ends when this is dropped or this process
/// dies, however it dies.
pub struct Postgres {
    installation: Installation,
    data: PathBuf,
    durable: bool,
    port: u16,
    password: String,
    server: Mutex<Option<Child>>,
    log: LogFile,
    // These three are released in this order: the server, its socket, its folder.
    tether: Tether,
    scratch: TempDir,
    _claim: Option<File>,
}

impl Postgres {
    /// One temporary server for the whole test binary. Give each test its own
    /// [`database`](Self::database); a test that stops the server needs a server of its own.
    pub async fn shared() -> &'static Self {
        static SHARED: OnceCell<Postgres> = OnceCell::const_new();
        SHARED.get_or_try_init(Self::temporary).await.expect("Postgres starts")
    }

    /// A server whose data is never synced to disk, and is removed at the end.
    pub async fn temporary() -> Result<Self> {
        Self::open(None).await
    }

    /// A server with Postgres's own durable settings, whose data stays in `folder`.
    pub async fn persistent(folder: impl AsRef<Path>) -> Result<Self> {
        let folder = std::path::absolute(folder)?;
        let opened = Self::open(Some(&folder)).await;
        opened.with_context(|| format!("cannot start Postgres in {}", folder.display()))
    }

    async fn open(folder: Option<&Path>) -> Result<Self> {
        let installation = Installation::find().await?;
        // TMPDIR may be too long for a socket's path, or closed to the user that Postgres runs as.
        let scratch = tempfile::Builder::new()
            .prefix("forge-pg-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in("/tmp")?;
        let claim = folder.map(claim).transpose()?;
        let home = folder.unwrap_or(scratch.path());
        let (data, password) = (home.join("data"), password_in(home)?);
        installation.hand_over(scratch.path())?;
        let durable = folder.is_some();
        let signal = if durable { "INT" } else { "QUIT" };
        let lock_file = data.join("postmaster.pid");
        let release = [signal.as_ref(), lock_file.as_os_str(), scratch.path().as_os_str()];
        let postgres = Self {
            installation,
            data,
            durable,
            port: free_port(),
            password,
            server: Mutex::default(),
            log: LogFile::new()?,
            tether: Tether::new(RELEASE, &release)?,
            scratch,
            _claim: claim,
        };
        if !postgres.data.exists() {
            postgres.initialize().await?;
        }
        postgres.start().await?;
        Ok(postgres)
    }

    /// Builds the data folder aside, so that an interrupted run leaves no half of one.
    async fn initialize(&self) -> Result<()> {
        let unfinished = self.data.with_extension("unfinished");
        if unfinished.exists() {
            fs::remove_dir_all(&unfinished)?;
        }
        DirBuilder::new().mode(0o700).create(&unfinished)?;
        let password_file = self.scratch.path().join("initial-password");
        fs::write(&password_file, &self.password)?;
        self.installation.hand_over(&unfinished)?;
        self.installation.hand_over(&password_file)?;
        let mut initdb = self.installation.command_on("initdb", &unfinished)?;
        initdb.args(["--username", USER, "--encoding=UTF8", "--locale", LOCALE]);
        // The socket's folder is private. SCRAM would cost an unoptimised client dearly at each
        // connection, and hides nothing on loopback.
        initdb.args(["--auth-local=trust", "--auth-host=password", "--pwfile"]).arg(password_file);
        initdb.args((!self.durable).then_some("--no-sync"));
        self.run("initdb", initdb).await?;
        Ok(fs::rename(unfinished, &self.data)?)
    }

    /// Starts the server again after [`stop`](Self::stop) or [`crash`](Self::crash), at the same
    /// URLs, and waits until it takes connections.
    pub async fn start(&self) -> Result<()> {
        ensure!(self.server.lock().is_none(), "Postgres is already running");
        // The server of a process that was killed a moment ago may still be shutting down.
        poll(|| self.lock_holder().is_none_or(|(pid, _)| !is_postgres(pid)).then_some(())).await;

        let mut command = self.installation.command_on("postgres", &self.data)?;
        command.args(["-p", &self.port.to_string(), "-k"]).arg(self.scratch.path());
        let speed = if self.durable { &[] } else { TEMPORARY_SETTINGS };
        command.args(SETTINGS.iter().chain(speed).flat_map(|setting| ["-c", setting]));
        let offset = self.log.attach(&mut command)?;
        let mut server = self.tether.spawn(&mut command)?;
        let is_ready = poll(|| match server.try_wait() {
            Ok(None) => (self.lock_holder() == Some((server.id(), true))).then_some(true),
            _ => Some(false),
        });
        if is_ready.await != Some(true) {
            bail!("Postgres did not start. Its log:\n{}", self.log.text_from(offset));
        }
        *self.server.lock() = Some(server);
        Ok(())
    }

    /// The process that the lock file names, and whether it takes connections.
    fn lock_holder(&self) -> Option<(u32, bool)> {
        let text = fs::read_to_string(self.data.join("postmaster.pid")).ok()?;
        Some((text.lines().next()?.parse().ok()?, text.trim_end().ends_with("\nready")))
    }

    /// Shuts the server down cleanly, ending its sessions.
    pub async fn stop(&self) {
        self.end(Signal::SIGINT).await;
    }

    /// Ends the server with no checkpoint, so that its next start has to recover.
    pub async fn crash(&self) {
        self.end(Signal::SIGQUIT).await;
    }

    async fn end(&self, signal: Signal) {
        let Some(mut server) = self.server.lock().take() else { return };
        send(&mut server, signal);
        exit_of(&mut server).await.expect("Postgres exits");
    }

    /// The URL of a new, empty database, over the Unix socket.
    pub async fn database(&self) -> String {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let name = format!("db_{}_{:x}", MADE.fetch_add(1, Ordering::Relaxed), fastrand::u32(..));
        let mut createdb = self.installation.command("createdb");
        createdb.args(["--username", USER, "--port", &self.port.to_string(), "--host"]);
        createdb.arg(self.scratch.path()).arg(&name);
        self.run("createdb", createdb).await.expect("a database is created");
        self.url_of(&name)
    }

    /// The URL of the database that the server always has, over the Unix socket.
    pub fn url(&self) -> String {
        self.url_of("postgres")
    }

    fn url_of(&self, database: &str) -> String {
        let (port, socket) = (self.port, self.scratch.path().display());
        format!("postgres://{USER}@localhost:{port}/{database}?host={socket}")
    }

    /// The server's TCP address.
    pub fn address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.port).into()
    }

    /// The database of `url` over TCP, with the password. `address` is the server's
    /// [own](Self::address), or that of a [`Proxy`](crate::Proxy) in front of it.
    pub fn url_via(&self, url: &str, address: SocketAddr) -> String {
        let url = reqwest::Url::parse(url).expect("a URL of this server");
        format!("postgres://{USER}:{}@{address}{}", self.password, url.path())
    }

    /// The server's process id while it runs, for [`cpu_time`](crate::cpu_time).
    pub fn pid(&self) -> Option<u32> {
        self.server.lock().as_ref().map(Child::id)
    }

    /// Everything that the server has written, across restarts.
    pub fn log(&self) -> String {
        self.log.text_from(0)
    }

    async fn run(&self, program: &str, mut command: Command) -> Result<()> {
        let log = LogFile::new()?;
        log.attach(&mut command)?;
        let status = exit_of(&mut self.tether.spawn(&mut command)?).await;
        ensure!(
            status.is_some_and(|status| status.success()),
            "{program} failed:\n{}",
            log.text_from(0)
        );
        Ok(())
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        if let Some(mut server) = self.server.get_mut().take() {
            send(&mut server, if self.durable { Signal::SIGINT } else { Signal::SIGQUIT });
            let _ = server.wait();
        }
    }
}

/// Locks `folder` for as long as the returned file is open.
fn claim(folder: &Path) -> Result<File> {
    fs::create_dir_all(folder)?;
    let claim = File::create(folder.join("lock"))?;
    claim.try_lock().context("another process is using this folder; stop that one first")?;
    Ok(claim)
}

/// The password that `folder` keeps, made on first use.
fn password_in(folder: &Path) -> Result<String> {
    let path = folder.join("password");
    let mut file = OpenOptions::new().append(true).create(true).mode(0o600).open(&path)?;
    if file.metadata()?.len() == 0 {
        file.write_all(Uuid::new_v4().simple().to_string().as_bytes())?;
    }
    Ok(fs::read_to_string(path)?.trim().to_owned())
}

/// Whether a server still runs as `pid`. After a power cut the lock file stays, and its id may be
/// any process's, or none's.
fn is_postgres(pid: u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/cmdline"))
        .is_ok_and(|line| line.contains("postgres\0-D"))
}
