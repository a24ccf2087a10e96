//! Notifications of changes in a folder. They are hints: a scan decides what really changed.
//!
//! Only the folders that a scan lists are watched, so an ignored `node_modules` costs nothing.
//! Each is watched before it is listed, so no change falls between the two.

#[cfg(target_os = "linux")]
pub(super) use linux::Watcher;
#[cfg(not(target_os = "linux"))]
pub(super) use unsupported::Watcher;

#[cfg(target_os = "linux")]
mod linux {
    use std::collections::{HashMap, HashSet};
    use std::os::fd::AsFd;
    use std::path::{Path, PathBuf};
    use std::sync::atomic::{AtomicBool, Ordering};

    use nix::errno::Errno;
    use nix::sys::inotify::{AddWatchFlags as Flags, InitFlags, Inotify, WatchDescriptor};
    use nix::sys::statfs::{self, FsType};
    use parking_lot::Mutex;
    use tokio::net::unix::pipe;

    use crate::scan::Scope;

    /// Past this many, one scan of everything is as cheap as following each.
    const MAX_PATHS: usize = 10_000;

    /// File systems that only this kernel writes to. Network and virtual machine mounts are not.
    const LOCAL: [FsType; 5] = [
        statfs::EXT4_SUPER_MAGIC,
        statfs::BTRFS_SUPER_MAGIC,
        statfs::OVERLAYFS_SUPER_MAGIC,
        statfs::TMPFS_MAGIC,
        // XFS, which has no name in nix on musl.
        FsType(0x5846_5342),
    ];

    #[derive(Default)]
    pub(in crate::repo) struct Watcher {
        /// The pipe is the same descriptor, in the form that Tokio can wait on.
        inotify: Option<(Inotify, pipe::Receiver)>,
        folders: Mutex<HashMap<WatchDescriptor, PathBuf>>,
        out_of_watches: AtomicBool,
        /// Some folder can change without a notification.
        has_blind_spot: AtomicBool,
    }

    impl Watcher {
        pub(in crate::repo) fn new() -> Self {
            let start = || -> std::io::Result<_> {
                let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC)?;
                let descriptor = inotify.as_fd().try_clone_to_owned()?;
                Ok((inotify, pipe::Receiver::from_owned_fd_unchecked(descriptor)?))
            };
            let warn = |error: &_| tracing::warn!(%error, "cannot watch the repo; polling it");
            Self { inotify: start().inspect_err(warn).ok(), ..Self::off() }
        }

        pub(in crate::repo) fn off() -> Self {
            Self::default()
        }

        pub(in crate::repo) fn is_working(&self) -> bool {
            self.inotify.is_some() && !self.out_of_watches.load(Ordering::Relaxed)
        }

        /// Whether each change is among those to take by the time that the call which made it returns.
        pub(in crate::repo) fn misses_nothing(&self) -> bool {
            self.is_working() && !self.has_blind_spot.load(Ordering::Relaxed)
        }

        pub(in crate::repo) fn watch(&self, folder: &Path) {
            let Some((inotify, _)) = &self.inotify else { return };
            if statfs::statfs(folder).is_ok_and(|disk| !LOCAL.contains(&disk.filesystem_type())) {
                self.has_blind_spot.store(true, Ordering::Relaxed);
            }
            let entries = Flags::IN_CREATE | Flags::IN_DELETE | Flags::IN_MOVE;
            let contents = Flags::IN_MODIFY | Flags::IN_ATTRIB;
            match inotify.add_watch(folder, entries | contents | Flags::IN_MOVE_SELF) {
                Ok(watch) => drop(self.folders.lock().insert(watch, folder.to_owned())),
                Err(Errno::ENOSPC) if !self.out_of_watches.swap(true, Ordering::Relaxed) => {
                    tracing::warn!(
                        "polling the repo; raise fs.inotify.max_user_watches to watch it"
                    );
                }
                // The scan reports a folder that is gone or unreadable.
                Err(_) => {}
            }
        }

        /// Waits until there may be changes to take.
        pub(in crate::repo) async fn stirred(&self) {
            match &self.inotify {
                Some((_, pipe)) if pipe.readable().await.is_ok() => {}
                _ => std::future::pending().await,
            }
        }

        pub(in crate::repo) fn take_changes(&self) -> Scope {
            let (mut paths, mut overflowed) = (HashSet::new(), false);
            let mut folders = self.folders.lock();
            while let Some((inotify, pipe)) = &self.inotify
                // Tokio tries only if it has heard of an event, and a sync cannot wait for that.
                && let Ok(events) = pipe
                    .try_io(|| Ok(inotify.read_events()?))
                    .or_else(|_| inotify.read_events())
            {
                for event in events {
                    overflowed |=
                        event.mask.contains(Flags::IN_Q_OVERFLOW) || paths.len() > MAX_PATHS;
                    if event.mask.contains(Flags::IN_IGNORED) {
                        paths.extend(folders.remove(&event.wd));
                    } else if let Some(folder) = folders.get(&event.wd).filter(|_| !overflowed) {
                        paths.insert(folder.join(event.name.unwrap_or_default()));
                    }
                }
            }
            if overflowed { Scope::Everything } else { Scope::Paths(paths) }
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod unsupported {
    use crate::scan::Scope;

    /// Never works, so the folder is polled.
    pub(in crate::repo) struct Watcher;

    impl Watcher {
        pub(in crate::repo) fn new() -> Self {
            Self
        }

        pub(in crate::repo) fn off() -> Self {
            Self
        }

        pub(in crate::repo) fn is_working(&self) -> bool {
            false
        }

        pub(in crate::repo) fn misses_nothing(&self) -> bool {
            false
        }

        pub(in crate::repo) fn watch(&self, _folder: &std::path::Path) {}

        pub(in crate::repo) async fn stirred(&self) {
            std::future::pending().await
        }

        pub(in crate::repo) fn take_changes(&self) -> Scope {
            Scope::Everything
        }
    }
}
