//! `[[schedules]]` under `serve`. The cron lines here have a field for seconds.

use std::{thread::sleep, time::Duration};

use crate::rig::*;

const EVERY_SECOND: &str = "[[schedules]]\nname = 'tick'\ncron = '* * * * * *'\ntimezone = 'Asia/Kolkata'\nprompt = 'go'\n";

fn writer() -> Rig {
    Rig::new(|asked| {
        if asked.step() == 0 {
            call("write_file", json!({"path": "a", "content": "x"}))
        } else {
            say("done")
        }
    })
}

#[test]
fn a_schedule_runs_unattended_and_writes_only_where_it_is_allowed_to() {
    let rig = writer().config(EVERY_SECOND);
    let server = Served::start(&rig);
    rig.model.await_words("allow = [\"write_file\"]");
    assert_eq!((server.get("/approvals"), rig.read("a")), (json!([]), None));
    assert_eq!(server.get("/traces")[0]["schedule"], "tick");
    drop(server);

    let rig = rig.config(&format!("{EVERY_SECOND}allow = ['edits']"));
    let _server = Served::start(&rig);
    eventually(|| rig.read("a").is_some());
}

#[test]
fn a_schedule_never_overlaps_itself_nor_makes_up_for_lost_time() {
    let held = Latch::new();
    let rig = Rig::with_replies([say("done").once(&held)]).config(EVERY_SECOND);
    let first = Served::start(&rig);
    eventually(|| rig.model.requests().len() == 1);
    let second = Served::start(&rig);
    sleep(Duration::from_millis(2500));
    assert_eq!(rig.model.requests().len(), 1);

    // The second server takes over the run, and the schedule.
    drop(first);
    eventually(|| rig.model.requests().len() == 2);
    sleep(Duration::from_millis(2500));
    assert_eq!(list(&second.get("/traces")).len(), 1);
    held.cancel();
    eventually(|| rig.model.requests().len() >= 5);
    let mut seconds: Vec<String> = list(&second.get("/traces"))
        .iter()
        .map(|it| text(&it["started_at"])[..19].into())
        .collect();
    let count = seconds.len();
    seconds.dedup();
    assert_eq!(seconds.len(), count);
}

#[test]
fn a_schedule_that_could_not_run_is_a_config_error() {
    for (from, to, words) in [
        ("* * * * * *", "61 * * * *", "expected a cron line"),
        ("* * * * * *", "0 0 30 2 *", "no time to come"),
        ("Asia/Kolkata", "Asia/Nowhere", "is no time zone"),
        ("'go'", "' '", "prompt is empty"),
        ("'go'", "'go'\nallow = ['all']", "no tool"),
        ("'go'\n", &format!("'go'\n{EVERY_SECOND}"), "same name"),
    ] {
        let rig = writer().config(&EVERY_SECOND.replace(from, to));
        rig.spanloom(&["serve", "--listen", "127.0.0.1:0"]).assert_error(2, &[words]);
    }
}
