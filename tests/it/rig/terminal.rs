//! A command on a pseudo-terminal, and what a terminal would show of it.

use std::{
    io::{Read, Write},
    num::NonZero,
    sync::{Arc, Mutex},
};

use pty_process::{Size, blocking};

use super::*;

pub struct Terminal {
    pty: Arc<blocking::Pty>,
    screen: Arc<Mutex<vt100::Parser>>,
    process: Running,
    /// How many lines earlier expectations have used up.
    seen: usize,
}

impl Terminal {
    pub fn open(command: Command) -> Self {
        let (pty, other_end) = blocking::open().unwrap();
        let [rows, columns] = [200, 100].map(|count| NonZero::new(count).unwrap());
        pty.resize(Size::new(rows.get(), columns.get())).unwrap();
        let process = blocking::Command::new(command.get_program())
            .args(command.get_args())
            .current_dir(command.get_current_dir().unwrap())
            .env_clear()
            .envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))))
            .env("TERM", "xterm")
            .spawn(other_end);
        let (pty, screen) =
            (Arc::new(pty), Arc::new(Mutex::new(vt100::Parser::new(rows, columns, 0))));
        let (output, parser) = (pty.clone(), screen.clone());
        thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(count @ 1..) = (&*output).read(&mut bytes) {
                parser.lock().unwrap().process(&bytes[..count]);
            }
        });
        Self { pty, screen, process: Running(process.unwrap()), seen: 0 }
    }

    pub fn screen(&self) -> String {
        self.screen.lock().unwrap().screen().contents()
    }

    /// Waits for `words` to show, on or below the line of the last words that were expected.
    #[track_caller]
    pub fn expect(&mut self, words: &str) {
        let deadline = Instant::now() + Duration::from_secs(40);
        loop {
            let screen = self.screen();
            let rest: String = screen.split_inclusive('\n').skip(self.seen).collect();
            if let Some(at) = rest.find(words) {
                self.seen += rest[..at].matches('\n').count();
                return;
            }
            assert!(Instant::now() < deadline, "{words:?} never showed:\n{screen}");
            thread::sleep(Duration::from_millis(25));
        }
    }

    #[track_caller]
    pub fn enter(&mut self, after: &str, keys: &str) {
        self.expect(after);
        (&*self.pty).write_all(keys.as_bytes()).unwrap();
    }

    pub fn exit_code(&mut self) -> i32 {
        eventually(|| {
            self.process.0.try_wait().unwrap().is_some() && Arc::strong_count(&self.pty) == 1
        });
        self.process.0.wait().unwrap().code().unwrap()
    }
}
