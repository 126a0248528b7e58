//! Random histories. The table also checks, at each step, that the store gives the same state.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use croupier_plan::made_up_files as files;

const PLAYERS: usize = 3;

#[derive(Clone, Debug)]
enum Move {
    Beat {
        want: u32,
        blocked: bool,
        hold: bool,
        reply_is_lost: bool,
    },
    /// Sends a heartbeat in the same batch as whatever comes next.
    Batched,
    /// The network delivers an old heartbeat again.
    Echo,
    /// A caller without heartbeats, which may ask for the next pass.
    Poll {
        finishes: bool,
        ahead: bool,
        wait: Millis,
    },
    Consume(u64),
    Damage(u64),
    HandBack(u64),
    Close,
    Die,
    Sleep(Millis),
    Restart,
    Retry,
    Skip,
    Save,
    Restore,
}

fn moves() -> impl Strategy<Value = Vec<(usize, Move)>> {
    let beat = (
        0..4_u32,
        any::<bool>(),
        any::<bool>(),
        prop::bool::weighted(0.2),
    );
    let rare = [
        Move::Echo,
        Move::Close,
        Move::Die,
        Move::Restart,
        Move::Retry,
        Move::Skip,
        Move::Save,
        Move::Restore,
    ];
    let one = prop_oneof![
        12 => beat.prop_map(|(want, blocked, hold, reply_is_lost)| Move::Beat { want, blocked, hold, reply_is_lost }),
        2 => Just(Move::Batched),
        2 => (any::<bool>(), prop::bool::weighted(0.2), 0..900_u64).prop_map(|(finishes, ahead, wait)| Move::Poll { finishes, ahead, wait }),
        8 => (1..9_u64).prop_map(Move::Consume),
        2 => (1..9_u64).prop_map(Move::Damage),
        2 => (0..4_u64).prop_map(Move::HandBack),
        2 => (0..TRAINER_TIMEOUT).prop_map(Move::Sleep),
        2 => (0..900_u64).prop_map(Move::Sleep),
        4 => prop::sample::select(rare.to_vec()),
    ];
    prop::collection::vec((0..PLAYERS, one), 0..100)
}

fn plans() -> impl Strategy<Value = Arc<Plan>> {
    let shapes = prop::collection::vec(prop::collection::vec(1..7_u32, 1..4), 1..4);
    let size = prop_oneof![
        Just(TaskSize::Default),
        (1..4_u64).prop_map(TaskSize::Chunks),
        (1..12_u64).prop_map(TaskSize::Records)
    ];
    (shapes, size, any::<Option<u64>>()).prop_map(|(shapes, size, seed)| {
        Arc::new(Plan::of_files(files("/data/", &shapes, false), size, seed).unwrap())
    })
}

struct Game {
    table: Table,
    players: [Player; PLAYERS],
    players_made: u128,
    sent: Vec<Command>,
    polled: Ticket,
    saved: Position,
    /// The pass and offset of each record that any trainer has consumed.
    consumed: std::collections::BTreeSet<(u64, u64)>,
}

impl Game {
    fn play(&mut self, who: usize, step: Move) {
        let (table, player) = (&mut self.table, &mut self.players[who]);
        let front = player
            .hand
            .values()
            .find_map(|(lease, left)| Some((lease.clone(), left.first()?.clone())));
        let spare = front
            .as_ref()
            .map_or(0, |(_, left)| left.end - left.start - 1);
        match (step, front) {
            (
                Move::Beat {
                    want,
                    blocked,
                    hold,
                    reply_is_lost,
                },
                _,
            ) => {
                table.try_receive(player);
                player.request.pass = Some(player.request.seen.map_or(0, |seen| seen.pass));
                (player.request.want, player.request.blocked) = (want, blocked);
                player.request.spare = spare;
                self.sent.push(player.clone().heartbeat(hold));
                table.send(player, hold);
                if reply_is_lost {
                    player.ticket = 0;
                }
                table.try_receive(player);
            }
            (
                Move::Poll {
                    finishes,
                    ahead,
                    wait,
                },
                _,
            ) => {
                let mut poll = Poll {
                    pass: table.status().pass + u64::from(ahead),
                    max_records: 3,
                    wait,
                    ..Poll::default()
                };
                if let (Some(Ok(Reply::Lease(lease))), true) = (table.reply(self.polled), finishes)
                {
                    self.consumed
                        .extend(span(&lease).map(|offset| (lease.pass, offset)));
                    poll.finished = lease.id;
                }
                self.polled = table.submit(JOB, Command::Poll(Uuid::max(), poll));
                table.tick();
            }
            (Move::Batched, _) => player.ticket = table.submit(JOB, player.heartbeat(true)),
            (Move::Echo, _) if !self.sent.is_empty() => {
                table.submit(JOB, self.sent[self.sent.len() / 2].clone());
            }
            (Move::Consume(count), Some((lease, left))) => {
                let range = left.start..left.end.min(left.start + count);
                self.consumed
                    .extend(range.clone().map(|offset| (lease.pass, offset)));
                player.consume(&lease, range);
            }
            (Move::Damage(count), Some((lease, left))) => {
                player.damage(&lease, left.start..left.end.min(left.start + count), "bad")
            }
            (Move::HandBack(kept), Some((lease, left))) => {
                player.keep_until(&lease, left.start + kept)
            }
            (step @ (Move::Close | Move::Die), _) => {
                if matches!(step, Move::Close) {
                    player.request.closing = true;
                    table.send(player, false);
                }
                self.players_made += 1;
                *player = Player::new(self.players_made);
            }
            (Move::Sleep(duration), _) => {
                table.tick();
                table.sleep(duration);
            }
            (Move::Restart, _) => table.restart(1),
            (Move::Retry, _) => _ = table.number(Command::RetryFailed(None)),
            (Move::Skip, _) => _ = table.ask(Command::SkipPass(player.request.pass.unwrap())),
            (Move::Save, _) => self.saved = table.position(),
            (Move::Restore, _) => {
                self.players_made += 1;
                table.number(Command::Restore(
                    Uuid::from_u128(self.players_made),
                    self.saved.clone(),
                ));
                assert_eq!(table.position(), self.saved);
            }
            _ => {}
        }
    }

    /// Counts record by record, apart from the queue's own check.
    fn check(&self) {
        let (_, jobs) = self.table.queue.stored();
        let state = jobs[&0];
        let mut queued = vec![0; state.records as usize];
        for offset in state
            .todo()
            .chain(state.pending())
            .chain(state.ledger.list.offsets())
            .cloned()
            .flatten()
        {
            queued[offset as usize] += 1;
        }
        assert!(
            queued.iter().all(|&times| times <= 1),
            "a record is in two queues"
        );
        let done: Vec<_> = (0..state.records)
            .filter(|&offset| queued[offset as usize] == 0)
            .collect();
        assert_eq!(done.len() as u64, state.ledger.done);
        assert!(
            done.iter()
                .all(|&offset| self.consumed.contains(&(state.pass(), offset))),
            "a record was lost"
        );
    }

    /// With all others gone, one sound trainer ends the pass.
    fn finish(mut self) {
        let table = &mut self.table;
        table.submit(
            JOB,
            Command::Poll(
                Uuid::max(),
                Poll {
                    closing: true,
                    ..Poll::default()
                },
            ),
        );
        table.tick();
        table.sleep(2 * TRAINER_TIMEOUT);
        table.number(Command::RetryFailed(None));
        let status = table.status();
        assert_eq!(status.pending, 0);
        let mut last = Player::new(0);
        last.request.pass = Some(status.pass);
        let mut dealt = 0;
        while table.status().pass == status.pass {
            let [lease] = table.take(&mut last);
            dealt += ids(&lease).len() as u64;
            table.finish(&mut last, &lease);
        }
        assert_eq!(dealt, status.todo);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn each_record_is_in_exactly_one_queue_and_the_pass_can_end(plan in plans(), cap in 1..4_u32, moves in moves()) {
        let mut table = Table::with(plan, JobSettings { max_failures: Some(cap), task_timeout: Some(3000), temporary: false });
        let saved = table.position();
        let mut game = Game { table, players: players(), players_made: PLAYERS as u128, sent: Vec::new(), polled: 0, saved, consumed: Default::default() };
        for (who, step) in moves {
            game.play(who, step);
            game.check();
        }
        game.finish();
    }
}
