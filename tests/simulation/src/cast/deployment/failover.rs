//! A promotion, and how the news of it spreads.

use std::rc::Rc;
use std::time::Duration;

use super::{Configuration, Director, until};
use crate::mishap::Mishap;
use crate::scenario::Access;
use crate::world::{Endpoint, sleep};

/// How soon a node is told to follow a new primary.
#[derive(Clone, Copy)]
pub enum Soon {
    AtOnce,
    /// After long enough for two primaries to do harm.
    Late,
    /// Not unless there is another failover.
    Never,
}

/// When the old primary is demoted, and when the other replicas leave it.
#[derive(Clone, Copy)]
pub struct Aftermath {
    pub demotion: Soon,
    pub replicas: Soon,
}

impl Director {
    /// Promotes one of the candidates, if any can be reached, and waits until the authority names it.
    pub(super) async fn fail_over(self: &Rc<Self>, candidates: &[Endpoint], aftermath: Aftermath) {
        let Some((leader, primary)) = self.elect(candidates) else { return };
        let _failover = self.world.begin_mishap(Mishap::Failover);
        let configuration = Configuration { epoch: self.latest.get().epoch + 1, primary };
        let old = self.latest.replace(configuration).primary;
        self.world.say(|| format!("FAULT    {primary} is promoted in epoch {}", configuration.epoch));
        self.change(|network| network.replication.promote(primary, &mut network.fleet));
        self.close_clients_as_sentinels_do(primary);
        for node in self.nodes().into_iter().filter(|&node| node != primary) {
            let soon = if node == old { aftermath.demotion } else { aftermath.replicas };
            self.spawn(async move |director| director.repoint(node, configuration, soon).await);
        }
        sleep(self.news_delay()).await;
        match leader {
            Some(leader) => self.spread(leader, configuration).await,
            None => self.publish(configuration),
        }
        self.world.say(|| format!("FAULT    the authority has epoch {}", configuration.epoch));
    }

    /// The Sentinel that leads, if there are any, and the node that is promoted.
    fn elect(&self, candidates: &[Endpoint]) -> Option<(Option<Endpoint>, Endpoint)> {
        let mut choices = Vec::new();
        for &node in candidates.iter().filter(|&&node| node != self.primary()) {
            let sentinels = self.sentinels.borrow();
            let leaders = sentinels.iter().filter(|it| it.nodes.contains(&node) && self.can_talk(it.own, node));
            choices.extend(leaders.map(|leader| (Some(leader.own), node)));
            if sentinels.is_empty() && self.may_be_promoted_behind_url(node) {
                choices.push((None, node));
            }
        }
        self.world.random(|random| random.choice(choices))
    }

    /// A URL that leads back to a primary which was never demoted leads to two live primaries, which is a known limit.
    fn may_be_promoted_behind_url(&self, node: Endpoint) -> bool {
        let network = self.world.network.borrow();
        network.fleet.is_up(node) && network.replication.primary_of(node).is_some()
    }

    fn news_delay(&self) -> Duration {
        self.between(0, self.pick(&[5, 5, 200, 2000]))
    }

    async fn spread(self: &Rc<Self>, leader: Endpoint, configuration: Configuration) {
        self.tell(leader, configuration);
        for own in Endpoint::SENTINELS {
            self.spawn(async move |director| {
                sleep(director.news_delay()).await;
                until(|| director.can_hear_of(own, configuration)).await;
                director.tell(own, configuration);
            });
        }
        let informed = || self.sentinels.borrow().iter().filter(|it| configuration <= it.configuration).count();
        until(|| informed() > Endpoint::SENTINELS.len() / 2).await;
    }

    fn publish(&self, configuration: Configuration) {
        self.published.set(self.published.get().max(configuration));
        self.change(|network| network.move_url(self.published.get().primary));
    }

    async fn repoint(&self, node: Endpoint, configuration: Configuration, soon: Soon) {
        sleep(match soon {
            Soon::AtOnce => self.between(0, 100),
            Soon::Late => self.between(3000, 5000),
            Soon::Never => return,
        })
        .await;
        let can_be_told = || match self.deployment().access {
            Access::Sentinels => self.can_hear_of(node, configuration),
            Access::Name | Access::Proxy => self.can_talk(node, configuration.primary),
        };
        until(|| can_be_told() || self.latest.get() != configuration).await;
        if self.latest.get() == configuration {
            self.follow(node, configuration.primary);
            self.close_clients_as_sentinels_do(node);
        }
    }

    fn close_clients_as_sentinels_do(&self, node: Endpoint) {
        if self.deployment().access == Access::Sentinels {
            self.change(|network| network.close_clients(node));
        }
    }
}
