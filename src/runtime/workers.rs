//! The threads that helpers run on. With threads of their own, hundreds of busy helpers are never
//! in one queue with a user's message.

use std::{io, mem::DropGuard};

use tokio::runtime::{Builder, Runtime};

pub struct Workers(DropGuard<Runtime, fn(Runtime)>);

impl Workers {
    pub fn start() -> io::Result<Self> {
        let runtime =
            Builder::new_multi_thread().thread_name("spanloom-helpers").enable_all().build()?;
        // Waiting for the threads is not allowed inside tokio, and one of them may be what drops this.
        Ok(Self(DropGuard::new(runtime, Runtime::shutdown_background)))
    }

    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.0.spawn(work);
    }
}
