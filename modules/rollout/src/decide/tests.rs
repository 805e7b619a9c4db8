use super::Setting::{Drain, Maint, Ready, Weight};
use super::*;
use crate::record::Arrivals;

fn key(pool: &str) -> Key {
    Key { balancer: "lb".into(), pool: pool.into(), server: "web1".into() }
}

fn host() -> Host {
    Host { name: "web1".into(), server: "web1".into(), ..Host::default() }
}

fn member(setting: Setting) -> Member {
    Member { serving: setting.is_in_service(), ..host().member(key("www"), setting) }
}

/// As the run `by` left it in a record of version 1, which names no owner.
fn entry(was: Setting, by: &str) -> Entry {
    Entry {
        key: key("www"),
        was,
        run: by.into(),
        last_run: by.into(),
        served: true,
        served_earlier: false,
        agent: None,
        weight: None,
        ownership: None,
        cordon: None,
    }
}

/// Drained by that owner.
fn owned(was: Setting, owner: &str, locked: bool) -> Entry {
    let ownership = Ownership {
        host: "web1".into(),
        server: "web1".into(),
        owner: Owner { id: owner.into(), ..Owner::default() },
        since: "then".into(),
        phase: Phase::Out,
        locked,
        arrivals: Some(Arrivals { epoch: 1, count: 5 }),
        changed_at: Some(60),
        reached: None,
        appeared: false,
    };
    Entry { ownership: Some(ownership), ..entry(was, owner) }
}

/// The deciding run is `us`. It has taken web1 out, and may take over from the owner `dead`.
fn decided(step: Step, members: Vec<Member>, entries: &[Entry]) -> Result<Decision, Vec<Entry>> {
    let owner = Owner { id: "us".into(), ..Owner::default() };
    let claimant = Claimant {
        owner,
        dead_owners: vec!["dead".into()],
        taken_out: vec!["web1".into()],
        served: vec!["web1".into()],
        cordoning: None,
    };
    let out = if matches!(members[0].setting, Weight(_)) { Weight(0) } else { Maint };
    decide(
        &Situation {
            step,
            run: "us",
            claimant: &claimant,
            now: "now",
            hosts: &[host()],
            share: None,
            out,
            entries,
        },
        members,
    )
}

#[test]
fn taking_out_records_how_a_server_was_before_any_rollout() {
    for (setting, found, expected) in [
        (Ready, None, Some((Ready, "us"))),
        (Drain, None, Some((Drain, "us"))),
        (Maint, None, Some((Maint, "us"))),
        (Weight(7), None, Some((Weight(7), "us"))),
        (Weight(0), None, Some((Weight(0), "us"))),
        (Drain, Some(entry(Ready, "killed")), Some((Ready, "killed"))),
        (Maint, Some(entry(Ready, "killed")), Some((Ready, "killed"))),
        (Weight(0), Some(entry(Weight(7), "killed")), Some((Weight(7), "killed"))),
        (Ready, Some(entry(Drain, "killed")), Some((Ready, "us"))),
        (Weight(3), Some(entry(Weight(7), "killed")), Some((Weight(3), "us"))),
        (Ready, Some(owned(Maint, "dead", true)), Some((Ready, "us"))),
        // A reload came between our own two steps.
        (Ready, Some(owned(Maint, "us", true)), Some((Maint, "us"))),
    ] {
        for step in [Step::Stop, Step::Drain, Step::Release, Step::Eject] {
            let Decision { moves, entries, .. } =
                decided(step, vec![member(setting)], found.as_slice()).unwrap();
            assert_eq!(
                entries.first().map(|entry| (entry.was, entry.run.as_str())),
                expected,
                "{setting} {found:?}"
            );
            assert!(entries.iter().all(|entry| entry.last_run == "us" && entry.ownership.is_some()));
            assert_eq!(moves.len(), 1);
        }
        assert_eq!(
            decided(Step::Check, vec![member(setting)], found.as_slice()).unwrap().entries,
            found.as_slice()
        );
    }
}

#[test]
fn what_was_due_stays_due_when_a_killed_run_had_begun_to_put_the_server_back() {
    let down = Member { serving: false, agent: Some(false), ..member(Ready) };
    let killed = Entry { agent: Some(true), ..owned(Ready, "dead", true) };
    for (found, served, agent) in [(None, false, Some(false)), (Some(killed), true, Some(true))] {
        let entries = decided(Step::Stop, vec![down.clone()], found.as_slice()).unwrap().entries;
        assert_eq!((entries[0].served, entries[0].agent), (served, agent));
    }
}

#[test]
fn only_what_is_recorded_goes_back() {
    for (step, setting, found, expected, warned) in [
        (Step::Restore, Maint, Some(entry(Ready, "killed")), Some(Ready), false),
        (Step::Restore, Maint, Some(entry(Drain, "us")), Some(Drain), false),
        (Step::Restore, Weight(0), Some(entry(Weight(7), "us")), Some(Weight(7)), false),
        (Step::Restore, Maint, None, None, true),
        (Step::Restore, Drain, None, None, false),
        // It is in a pool that did not have it when its host went out.
        (Step::Restore, Ready, None, Some(Ready), false),
        (Step::Restore, Ready, Some(owned(Maint, "us", true)), Some(Maint), true),
        // Enabled by hand since a rollout released it.
        (Step::Restore, Ready, Some(owned(Maint, "other", false)), Some(Ready), false),
        (Step::Start, Maint, None, None, false),
        (Step::Undo, Drain, Some(entry(Ready, "us")), Some(Ready), false),
        (Step::Undo, Maint, Some(entry(Ready, "killed")), None, false),
        (Step::Undo, Maint, Some(Entry { run: "us".into(), ..owned(Ready, "other", true) }), None, false),
    ] {
        let Decision { moves, disabled, .. } =
            decided(step, vec![member(setting)], found.as_slice()).unwrap();
        let target = moves.first().and_then(|(_, entry)| Some(entry.as_ref()?.was));
        assert_eq!((target, disabled.len() == 1), (expected, warned), "{step:?} {found:?}");
    }
}

#[test]
fn only_a_live_lock_of_another_owner_refuses() {
    for (owner, is_locked, refused) in
        [("other", true, true), ("other", false, false), ("dead", true, false), ("us", true, false)]
    {
        for step in [Step::Check, Step::Stop, Step::Drain, Step::Release, Step::Start, Step::Restore] {
            let decision = decided(step, vec![member(Maint)], &[owned(Ready, owner, is_locked)]);
            assert_eq!(decision.is_err(), refused, "{step:?} {owner} {is_locked}");
        }
    }
}

#[test]
fn a_server_that_did_not_stay_out_is_a_surprise() {
    let counted = |setting, epoch, count| Member { arrivals: Arrivals { epoch, count }, ..member(setting) };
    let elsewhere = |setting| Member { key: key("shop"), serving: false, ..member(setting) };
    for (now, expected) in [
        (counted(Maint, 1, 5), vec![]),
        (counted(Maint, 2, 0), vec![]),
        (counted(Maint, 2, 5), vec![]),
        (counted(Maint, 1, 7), vec![Surprise::Reached(key("www"), 2)]),
        (counted(Maint, 2, 3), vec![Surprise::Reached(key("www"), 3)]),
        (Member { has_old_arrivals: true, ..counted(Maint, 2, 3) }, vec![]),
        (Member { has_old_arrivals: true, ..counted(Maint, 1, 7) }, vec![Surprise::Reached(key("www"), 2)]),
        (counted(Ready, 2, 0), vec![Surprise::PutBack(key("www"), Ready, 0)]),
        (counted(Drain, 1, 5), vec![Surprise::PutBack(key("www"), Drain, 0)]),
        (Member { withheld: true, ..counted(Weight(7), 1, 4) }, vec![]),
        (elsewhere(Maint), vec![Surprise::Vanished(key("www"))]),
        (elsewhere(Ready), vec![Surprise::Vanished(key("www")), Surprise::Appeared(key("shop"))]),
    ] {
        let decision = decided(Step::Restore, vec![now.clone()], &[owned(Ready, "us", true)]).unwrap();
        assert_eq!(
            Vec::from_iter(decision.surprises.into_iter().map(|(_, surprise)| surprise)),
            expected,
            "{now:?}"
        );
        assert!(decision.entries.iter().all(|entry| entry.served && entry.key == now.key));
    }
}

#[test]
fn a_host_that_went_down_before_its_turn_must_serve_somewhere_again() {
    for served in [true, false] {
        let found = [Entry { served, ..owned(Ready, "us", true) }];
        let Decision { moves, entries, .. } = decided(Step::Restore, vec![member(Maint)], &found).unwrap();
        assert_eq!(
            (moves[0].0.any_pool, moves[0].1.as_ref().unwrap().served, entries[0].served),
            (!served, true, served)
        );
    }
}

#[test]
fn a_failed_host_was_exposed_in_a_new_pool_unless_it_had_been_put_back_here() {
    let renamed = Member { key: key("shop"), serving: false, ..member(Ready) };
    for step in [Step::Release, Step::Stop, Step::Drain] {
        let decision = decided(step, vec![renamed.clone()], &[owned(Ready, "us", true)]).unwrap();
        let surprises = Vec::from_iter(decision.surprises.into_iter().map(|(_, surprise)| surprise));
        assert_eq!(surprises, [Surprise::Vanished(key("www")), Surprise::Appeared(key("shop"))]);
        assert_eq!(
            Vec::from_iter(decision.entries.iter().map(|it| (&*it.key.pool, it.served))),
            [("shop", true)]
        );
        assert_eq!(decided(step, vec![renamed.clone()], &[]).unwrap().surprises, []);
    }
}

#[test]
fn a_pool_that_is_gone_since_an_earlier_run_is_forgotten_as_its_host_returns() {
    let entries = [Entry { key: key("gone"), ..owned(Ready, "earlier", false) }, owned(Ready, "us", true)];
    let decision = decided(Step::Restore, vec![member(Maint)], &entries).unwrap();
    assert_eq!((decision.entries.len(), decision.surprises.len()), (1, 0));
}

#[test]
fn a_server_that_an_operator_has_disabled_anew_is_theirs() {
    for (owner, epoch, changed_at, was) in [
        ("earlier", 1, Some(61), Ready),
        ("earlier", 1, Some(62), Maint),
        ("earlier", 1, None, Ready),
        ("earlier", 2, Some(1), Ready),
        ("earlier", 2, Some(30), Maint),
        ("us", 1, Some(900), Ready),
    ] {
        let mut entries = [owned(Ready, owner, false)];
        let member = Member { changed_at, arrivals: Arrivals { epoch, count: 5 }, ..member(Maint) };
        let claimant =
            Claimant { owner: Owner { id: "us".into(), ..Owner::default() }, ..Claimant::default() };
        respect_operators(&mut entries, &[member], &claimant, Maint);
        assert_eq!(entries[0].was, was, "{owner} {epoch} {changed_at:?}");
    }
}

#[test]
fn an_undoing_ends_the_guard_before_it_changes_the_server() {
    let decision = decided(Step::Undo, vec![member(Maint)], &[owned(Ready, "us", true)]).unwrap();
    assert_eq!(decision.entries[0].ownership.as_ref().unwrap().arrivals, None);
}
