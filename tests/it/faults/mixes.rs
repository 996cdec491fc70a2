//! Seeded mixes of all faults, on two replicas. A seed fixes which faults come and in which order, but not which
//! request each one meets.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures::future::join_all;
use serde_json::{Value, json};
use testkit::*;
use tokio::time::sleep;

use super::check::Received;
use super::scene::{Delivery, Fate, Replica, Scene, rivals};

const WATCHED: [&str; 6] = ["flows", "flowruns", "flowactions", "flowslots", "pipelineruns", "taskruns"];
/// A round has a namespace, a seed and a check of its own.
const FLOW_RUNS_PER_ROUND: usize = 100;

#[derive(Clone, Copy, Debug)]
enum Blow {
    StaleCaches,
    StaleCachesThenGone,
    ApiServerRestart,
    LeaderKilled,
    LeaderPaused,
    LeaderStopped,
    BothRestarted,
    Outage(Outlet),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Outlet {
    Collector,
    Sink,
    Broker,
}

const OUTLETS: [Outlet; 3] = [Outlet::Collector, Outlet::Sink, Outlet::Broker];

#[derive(Clone, Copy, Debug)]
enum Trouble {
    Down,
    Slow,
    Hanging,
}

/// SplitMix64.
struct Dice(u64);

impl Dice {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ mixed >> 31) % limit as u64) as usize
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    fn millis(&mut self, limit: usize) -> Duration {
        Duration::from_millis(self.below(limit) as u64)
    }

    fn fork(&mut self) -> Self {
        Self(self.below(usize::MAX) as u64)
    }

    fn fault_for(&mut self, call: &Call) -> Fault {
        match self.below(100) {
            0..4 if call.verb != "watch" => Fault::LoseReply,
            4..7 if call.is_write() => Fault::Refuse(409),
            7..9 => Fault::Refuse(429),
            9..11 => Fault::Refuse(500),
            11..16 => Fault::Delay(self.millis(300)),
            _ => Fault::None,
        }
    }
}

struct Chaos<'a> {
    scene: &'a Scene,
    replicas: Vec<Replica>,
    nats: Option<Nats>,
    dice: Dice,
    dealt: BTreeMap<String, usize>,
}

impl Chaos<'_> {
    /// Every blow once, in some order. The outlet that is out already is spared.
    async fn deal_deck(&mut self, out: Outlet) {
        use Blow::*;
        let mut deck = vec![
            StaleCaches,
            StaleCachesThenGone,
            ApiServerRestart,
            LeaderKilled,
            LeaderPaused,
            LeaderStopped,
            BothRestarted,
        ];
        deck.extend(OUTLETS.into_iter().filter(|outlet| *outlet != out).map(Outage));
        while !deck.is_empty() {
            sleep(self.dice.millis(3000)).await;
            let blow = deck.swap_remove(self.dice.below(deck.len()));
            *self.dealt.entry(format!("{blow:?}")).or_default() += 1;
            self.deal(blow).await;
        }
    }

    async fn deal(&mut self, blow: Blow) {
        let (scene, lasting) = (self.scene, Duration::from_secs(1) + self.dice.millis(2000));
        let leader = scene.leader(&self.replicas, None).await;
        match blow {
            Blow::StaleCaches | Blow::StaleCachesThenGone => {
                for replica in &self.replicas {
                    replica.proxy.stall_watches(&[(); 3].map(|()| self.dice.pick(&WATCHED)));
                }
                sleep(lasting).await;
                for replica in &self.replicas {
                    if matches!(blow, Blow::StaleCachesThenGone) {
                        replica.proxy.expire_watches();
                    }
                    replica.proxy.stall_watches(&[]);
                }
            }
            Blow::ApiServerRestart => scene.namespace.cluster.start_api_server().await,
            Blow::LeaderKilled | Blow::LeaderStopped => {
                match blow {
                    Blow::LeaderKilled => self.replicas[leader].operator.kill(),
                    _ => assert!(self.replicas[leader].operator.terminate().await.success()),
                }
                scene.leader(&self.replicas, Some(leader)).await;
                self.replicas[leader].operator.start().await;
            }
            Blow::LeaderPaused => {
                self.replicas[leader].operator.pause();
                scene.leader(&self.replicas, Some(leader)).await;
                sleep(lasting).await;
                self.replicas[leader].operator.resume();
            }
            Blow::BothRestarted => drop(join_all(self.replicas.iter_mut().map(|one| one.operator.start())).await),
            Blow::Outage(outlet) => {
                let trouble = self.take_out(outlet).await;
                sleep(lasting).await;
                self.bring_back(outlet, trouble).await;
            }
        }
    }

    fn server(&self, outlet: Outlet) -> &Server {
        if outlet == Outlet::Collector { &self.scene.collector } else { &self.scene.sink }
    }

    async fn take_out(&mut self, outlet: Outlet) -> Trouble {
        let trouble = self.dice.pick(&[Trouble::Down, Trouble::Slow, Trouble::Hanging]);
        match (outlet, trouble) {
            (Outlet::Broker, Trouble::Down) => self.nats.iter_mut().for_each(Nats::kill),
            (Outlet::Broker, _) => self.nats.iter().for_each(Nats::pause),
            (_, Trouble::Down) => self.server(outlet).go_down().await,
            (_, Trouble::Slow) => self.server(outlet).always(Reply::Slow(Duration::from_secs(5))),
            (_, Trouble::Hanging) => self.server(outlet).always(Reply::Hang),
        }
        trouble
    }

    async fn bring_back(&mut self, outlet: Outlet, trouble: Trouble) {
        match (outlet, trouble, &mut self.nats) {
            (Outlet::Broker, _, None) => {}
            (Outlet::Broker, Trouble::Down, Some(nats)) => nats.restart().await,
            (Outlet::Broker, _, Some(nats)) => nats.resume(),
            _ => {
                self.server(outlet).always(Reply::Accept);
                self.server(outlet).come_back();
            }
        }
    }

    async fn received(&self, except: Option<Outlet>) -> Received {
        let mut received = self.scene.received();
        if let Some(nats) = self.nats.as_ref().filter(|_| except != Some(Outlet::Broker)) {
            received.broker = Some(published(nats).await);
        }
        received.spans.take_if(|_| except == Some(Outlet::Collector));
        received.sink.take_if(|_| except == Some(Outlet::Sink));
        received
    }
}

async fn published(nats: &Nats) -> Vec<Value> {
    let jetstream = async_nats::jetstream::new(async_nats::connect(nats.url()).await.unwrap());
    let Ok(stream) = jetstream.get_stream("CDEVENTS").await else { return Vec::new() };
    let mut events = Vec::new();
    for sequence in 1..=stream.cached_info().state.last_sequence {
        events.push(serde_json::from_slice(&stream.get_raw_message(sequence).await.unwrap().payload).unwrap());
    }
    events
}

/// Deliveries go on until every blow is dealt and there are `flow_runs` of them. One outlet is out throughout, so
/// a stage or a destination that waits for it never gets there. Returns how many flow runs there were.
async fn round(cluster: &Cluster, seed: u64, flow_runs: usize, teams: usize, lease: &str) -> usize {
    let (mut dice, nats, began) = (Dice(seed), Nats::start(&[]).await, Instant::now());
    let values = json!({"leaseDuration": lease, "nats": {"url": nats.as_ref().map(Nats::url).unwrap_or_default()}});
    let (scene, replicas) = Scene::start(cluster.namespace("mix").await, values, 2).await;
    for replica in &replicas {
        let mut dice = dice.fork();
        replica.proxy.rule(move |call| dice.fault_for(call));
    }
    let fates = RefCell::new(dice.fork());
    let mut chaos = Chaos { scene: &scene, replicas, nats, dice, dealt: BTreeMap::new() };
    let out = OUTLETS[(seed % 3) as usize];
    let trouble = chaos.take_out(out).await;
    println!("seed {seed}: {out:?} is {trouble:?} throughout");

    let (deliveries, is_dealt) = (RefCell::new(Vec::<Delivery>::new()), Cell::new(false));
    let goes_on = || !is_dealt.get() || deliveries.borrow().len() < flow_runs;
    let team = async |_| {
        while goes_on() {
            let second = fates.borrow_mut().pick(&[Fate::Deployed, Fate::Cancelled, Fate::Deleted]);
            let rivals = rivals(&[Fate::Deployed, second, Fate::Deployed]);
            deliveries.borrow_mut().extend(rivals.clone());
            scene.deliver(&rivals).await.unwrap_or_else(|stuck| panic!("seed {seed}: {stuck}"));
        }
    };
    tokio::join!(join_all((0..teams).map(team)), async {
        while goes_on() {
            chaos.deal_deck(out).await;
            is_dealt.set(true);
        }
    });

    let deliveries = deliveries.into_inner();
    eventually(&format!("seed {seed}, 7: the other destinations while {out:?} is out"), || async {
        let findings = scene.findings_of_exports(&deliveries, &chaos.received(Some(out)).await);
        if findings.is_empty() { Ok(()) } else { Err(findings.join("\n")) }
    })
    .await;
    chaos.bring_back(out, trouble).await;
    scene.settle(&deliveries).await;
    // A deleted FlowRun is held for a minute at most, so the outlet that was out may never hear of it.
    let kept: Vec<_> = deliveries.iter().filter(|delivery| delivery.fate != Fate::Deleted).cloned().collect();
    let mut findings = scene.findings(&deliveries, &chaos.received(Some(out)).await);
    findings.extend(scene.findings_of_exports(&kept, &chaos.received(None).await));
    assert!(findings.is_empty(), "seed {seed}:\n{}", findings.join("\n"));

    let calls: Vec<_> = chaos.replicas.iter().flat_map(|replica| replica.proxy.take_calls()).collect();
    let (count, seconds) = (deliveries.len(), began.elapsed().as_secs());
    println!(
        "seed {seed}: {count} flow runs are sound after {seconds} s, {} requests and {:?}",
        calls.len(),
        chaos.dealt
    );
    count
}

#[tokio::test]
async fn a_mix_of_all_faults_breaks_nothing() {
    round(&Cluster::start(ClusterOptions::default()).await, 3, 6, 2, "6s").await;
}

#[tokio::test]
#[ignore = "takes long: run scripts/faults"]
async fn many_mixes_break_nothing() {
    let setting = |name| std::env::var(name).expect("scripts/faults sets it").parse::<u64>().expect("a whole number");
    let (mut seed, wanted) = (setting("FAULTS_SEED"), setting("FAULTS_FLOW_RUNS") as usize);
    let (cluster, mut done) = (Cluster::start(ClusterOptions::default()).await, 0);
    while done < wanted {
        done += round(&cluster, seed, FLOW_RUNS_PER_ROUND.min(wanted - done), 10, "15s").await;
        seed = seed.wrapping_add(1);
    }
    println!("{done} flow runs, and no finding");
}
