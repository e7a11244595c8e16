//! Twenty helpers writing at once, through the file tools, the knowledge base and the shell.

use std::collections::BTreeSet;

use crate::{
    rig::{script::*, *},
    shell::{in_each_sandbox, seeds},
};

in_each_sandbox!(each_write_is_its_helpers_and_one_helper_or_the_whole_trace_can_be_undone);

const HELPERS: usize = 20;
const STEPS: usize = 5;

/// A helper's call at one step. Each leaves its mark, in a place of its own or on its line of a shared file.
fn action(seed: u64, helper: usize, step: usize) -> Value {
    let (mark, own) = (format!("mark-{helper}-{step}"), format!("own/{helper}"));
    match fastrand::Rng::with_seed(seed * 10_000 + (helper * STEPS + step) as u64).usize(..10) {
        0 => write(&format!("new/shared/{mark}"), &mark),
        1 => edit("list", &format!("<{helper}>"), &format!("{mark} <{helper}>")),
        2 => note(&format!("note {helper}"), &mark),
        3 => note(&mark, &mark),
        4 => shell(&format!("echo {mark} >> {own}/log")),
        5 => shell(&format!(
            "mkdir -p new/{helper}/{step}/empty; printf '\\0{mark}' > new/{helper}/{step}/{mark}"
        )),
        6 => shell(&format!("rm -rf {own}/tree; echo {mark} > {own}/tree")),
        7 => shell(&format!("mv {own}/{step} {own}/{mark}; ln -s {mark} {own}/{step}")),
        8 => shell(&format!("chmod 700 {own}/{step}; echo {mark} >> {own}/{step}")),
        _ => delete(&format!("{own}/{step}")),
    }
}

fn each_write_is_its_helpers_and_one_helper_or_the_whole_trace_can_be_undone(sandbox: &str) {
    for seed in 0..seeds() {
        let rig = Rig::new(move |asked| {
            match (asked.task().parse(), asked.step()) {
            (Err(_), 0) => calls((0..HELPERS).map(|number| {
                ("delegate_task", json!({"task": number.to_string(), "tools": ["edits", "shell", "knowledge_write"]}))
            })),
            (Ok(helper), step @ ..STEPS) => {
                let pair = action(seed, helper, step);
                call(text(&pair[0]), pair[1].clone()).after(fastrand::u64(..20))
            }
            _ => say("done"),
        }
        });
        let list_file: String = (0..HELPERS).map(|helper| format!("<{helper}>\r\n")).collect();
        let mut rig =
            rig.config(&format!("[shell]\nsandbox = '{sandbox}'")).file("list", list_file);
        for helper in 0..HELPERS {
            let names = (0..STEPS).map(|step| step.to_string()).chain(["tree/in/leaf".into()]);
            rig = names.fold(rig, |rig, name| {
                rig.file(&format!("own/{helper}/{name}"), format!("{helper} {name}\n"))
            });
        }
        let before = rig.snapshot();
        let run = rig.json(&["run", "go", "--allow", "edits,shell,knowledge_write"]);
        let (helpers, spans, after) = (list(&run["helpers"]), rig.spans("tool"), rig.snapshot());
        assert!(rig.model.log().most_in_flight > 1);

        // Each call that succeeded has writes, each write is its call's, and holds no other's mark.
        let (writes, mut steps) = (list(&rig.json(&["audit", "--diff"])), BTreeSet::new());
        for write in &writes {
            let helper = helpers.iter().find(|it| it["id"] == write["helper"]).unwrap();
            let (number, step) = (
                text(&helper["task"]).parse().unwrap(),
                write["iteration"].as_u64().unwrap() as usize - 1,
            );
            let (pair, span) = (
                action(seed, number, step),
                spans.iter().find(|it| it["span_id"] == write["span_id"]).unwrap(),
            );
            assert_eq!(
                (&write["tool"], &span["helper"], &span["iteration"]),
                (&pair[0], &helper["id"], &write["iteration"])
            );
            let target = text(&write["target"]);
            let is_own = pair[1].to_string().contains(target)
                || target.starts_with(&format!("own/{number}/tree/"));
            assert!(is_own, "seed {seed}: {write}");
            let added = text(&write["diff"])
                .lines()
                .filter(|line| line.starts_with('+') && line.contains("mark-"));
            assert!(
                added.into_iter().all(|line| line.contains(&format!("mark-{number}-{step}"))),
                "seed {seed}: {write}"
            );
            steps.insert((number, step));
        }
        let (made, refused): (Vec<_>, Vec<_>) =
            spans.iter().filter(|it| !it["helper"].is_null()).partition(|it| it["status"] == "ok");
        assert_eq!(
            (steps.len(), made.len() + refused.len()),
            (made.len(), HELPERS * STEPS),
            "seed {seed}"
        );
        // A second edit of the shared file is refused if another came between.
        assert!(
            refused.iter().all(|it| text(&it["error"]).contains("list was changed by helper")),
            "seed {seed}: {refused:?}"
        );

        let one = seed as usize % HELPERS;
        let notes = || -> Vec<Value> { list(&rig.json(&["knowledge", "list"])) };
        let mut others_notes = notes();
        others_notes.retain(|it| {
            it["title"] != format!("note {one}")
                && !text(&it["title"]).starts_with(&format!("mark-{one}-"))
        });
        assert_eq!(
            rig.spanloom(&["undo", "--helper", text(&helpers[one]["id"])]).code,
            0,
            "seed {seed}"
        );
        let is_its = |path: &str| {
            path.split('/').nth(1) == Some(&one.to_string())
                || path.contains(&format!("mark-{one}-"))
        };
        let mut expected = after.clone();
        expected.retain(|path, _| !is_its(path));
        expected.extend(before.clone().into_iter().filter(|(path, _)| is_its(path)));
        let shared = &mut expected.get_mut("list").unwrap().1;
        (0..STEPS).for_each(|step| *shared = shared.replace(&format!("mark-{one}-{step} "), ""));
        assert_eq!((rig.snapshot(), notes()), (expected, others_notes), "seed {seed}");

        assert_eq!(rig.spanloom(&["undo", "--trace", "last"]).code, 0, "seed {seed}");
        assert_eq!((rig.snapshot(), notes()), (before, Vec::new()), "seed {seed}");
        assert_eq!(rig.spanloom(&["audit", "verify"]).code, 0);
        println!(
            "seed {seed}: {} writes by {} calls, {} refused",
            writes.len(),
            made.len(),
            refused.len()
        );
    }
}
