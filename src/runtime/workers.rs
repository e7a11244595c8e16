//! The threads that helpers run on. With threads of their own, hundreds of busy helpers are never
//! in one queue with a user's message.

use std::io;

use tokio::runtime::{Builder, Runtime};

pub struct Workers(Option<Runtime>);

impl Workers {
    pub fn start() -> io::Result<Self> {
        let mut builder = Builder::new_multi_thread();
        Ok(Self(Some(builder.thread_name("spanloom-helpers").enable_all().build()?)))
    }

    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.0.as_ref().expect("it is there until it is dropped").spawn(work);
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        // Waiting for the threads is not allowed inside tokio, and this may be one of them.
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
