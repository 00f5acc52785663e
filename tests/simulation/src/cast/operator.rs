//! Plays an operator, who revokes holds by their tokens.

use std::time::Duration;

use lock_checker::check::Span;
use lock_checker::event::{Style, Time};

use super::process::locker;
use crate::history::{Call, Revoke};
use crate::scenario::pick;
use crate::world::{Owner, sleep, world};

const LONGEST_REST: Duration = Duration::from_millis(400);

pub async fn keep_revoking() {
    let world = world();
    let mut random = world.random(|random| random.fork());
    while world.is_stormy() {
        sleep(LONGEST_REST.mul_f32(random.f32())).await;
        let mut history = world.history.borrow_mut();
        // A revoke ends a `min_hold`, which the shared checker would take for a breach.
        let is_running = |call: &&Call| call.left.min(call.returned) == Time::MAX && call.plan.style != Style::MinHold;
        let running = history.calls.iter().filter(is_running);
        let holds: Vec<_> = running.filter_map(|call| Some((call.id, call.plan.keys[0], call.token?))).collect();
        let Some((target, key, token)) = random.choice(holds) else { continue };
        let by = pick(&history.living(), &mut random);
        let index = history.revokes.len();
        let span = Span { from: world.timers.stamp(), until: Time::MAX };
        history.revokes.push(Revoke { by, target, span, found: None });
        world.say(|| format!("p{}       revokes call {target:?}", by.0));

        let locker = locker(&world, by);
        world.executor.spawn(Owner::Caller(by, None), async move {
            let found = locker.revoke(key.to_string(), token).await;
            let world = crate::world::world();
            world.say(|| format!("p{}       revoked call {target:?}: {found:?}", by.0));
            let revoke = &mut world.history.borrow_mut().revokes[index];
            revoke.span.until = world.timers.stamp();
            revoke.found = found.ok();
        });
    }
}
