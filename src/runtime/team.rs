//! The helpers whose results an agent has yet to read. A result leaves the team exactly once.

use std::{
    collections::BTreeMap,
    mem,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use tokio::{sync::watch, time::timeout_at};

use super::{helper::Helper, report::Report};
use crate::types::MessageId;

#[derive(Default)]
pub struct Team {
    members: watch::Sender<Members>,
    /// The helpers, of any team, whose results the agent has asked to read next.
    asked: Mutex<Vec<Arc<Helper>>>,
}

/// By number, and then by id, since a team can take in another request's result.
type Members = BTreeMap<(u32, u64), Member>;

struct Member {
    helper: Arc<Helper>,
    report: Option<Box<Report>>,
}

impl Team {
    /// Adds a helper, or gives one that is there its report.
    pub fn put(&self, helper: &Arc<Helper>, report: Option<Report>) {
        let member = Member { helper: helper.clone(), report: report.map(Box::new) };
        self.members.send_modify(|members| drop(members.insert(key(helper), member)));
    }

    /// Removes a helper that has reported.
    pub fn take(&self, helper: &Helper) -> Option<Report> {
        let mut report = None;
        self.members.send_if_modified(|members| {
            report = members.get_mut(&key(helper)).and_then(|member| member.report.take());
            report.is_some() && members.remove(&key(helper)).is_some()
        });
        report.map(|report| *report)
    }

    /// Removes all helpers that have reported.
    pub fn take_results(&self) -> Vec<Report> {
        let mut reports = Vec::new();
        self.members.send_if_modified(|members| {
            let done = members.extract_if(.., |_, member| member.report.is_some());
            reports.extend(done.filter_map(|(_, member)| Some(*member.report?)));
            !reports.is_empty()
        });
        reports
    }

    pub fn ask_for(&self, helpers: &[Arc<Helper>]) {
        self.asked().extend_from_slice(helpers);
    }

    pub fn take_asked(&self) -> Vec<Arc<Helper>> {
        mem::take(&mut self.asked())
    }

    fn asked(&self) -> MutexGuard<'_, Vec<Arc<Helper>>> {
        self.asked.lock().expect("no holder of the list panics")
    }

    pub fn has(&self, helper: &Helper) -> bool {
        self.members.borrow().contains_key(&key(helper))
    }

    pub fn is_empty(&self) -> bool {
        self.members.borrow().is_empty()
    }

    pub fn has_results(&self) -> bool {
        self.members.borrow().values().any(|member| member.report.is_some())
    }

    pub fn helpers(&self) -> Vec<Arc<Helper>> {
        self.members.borrow().values().map(|member| member.helper.clone()).collect()
    }

    /// The helper that a call in `reply` dispatched.
    pub fn dispatched_by(&self, reply: MessageId, call_id: &str) -> Option<Arc<Helper>> {
        self.helpers().into_iter().find(|helper| helper.reply == reply && helper.call_id == call_id)
    }

    pub async fn all_done(&self) {
        let is_done =
            |members: &Members| members.values().rev().all(|member| member.report.is_some());
        let _ = self.members.subscribe().wait_for(is_done).await;
    }

    /// Waits until the helpers of one reply have all reported, or a result has waited `at_most`.
    /// Returns false if there is no result left to come.
    pub async fn due(&self, at_most: Option<Duration>) -> bool {
        let mut members = self.members.subscribe();
        loop {
            let first = {
                let members = members.borrow_and_update();
                let (done, busy): (Vec<_>, Vec<_>) =
                    members.values().partition(|it| it.report.is_some());
                let mut busy: Vec<_> = busy.iter().map(|member| member.helper.reply).collect();
                busy.dedup();
                if members.is_empty()
                    || done.iter().any(|member| !busy.contains(&member.helper.reply))
                {
                    return !members.is_empty();
                }
                done.iter().filter_map(|member| Some(member.report.as_ref()?.at)).min()
            };
            match first.zip(at_most) {
                Some((first, wait))
                    if timeout_at(first + wait, members.changed()).await.is_err() =>
                {
                    return true;
                }
                Some(_) => {}
                None => drop(members.changed().await),
            }
        }
    }
}

fn key(helper: &Helper) -> (u32, u64) {
    (helper.number, helper.id.0)
}
