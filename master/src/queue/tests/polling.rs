//! Callers that send no heartbeats.

use super::*;
use crate::queue::EVERYTHING;

const CALLER: Uuid = Uuid::from_u128(100);

fn request(finished: u64, max_records: u64) -> Poll {
    Poll {
        finished,
        max_records,
        ..Poll::default()
    }
}

fn poll(table: &mut Table, poll: Poll) -> Result<Lease, Error> {
    table
        .ask(Command::Poll(CALLER, poll))
        .map(|reply| match reply {
            Reply::Lease(lease) => lease,
            other => panic!("{other:?}"),
        })
}

fn finish(table: &mut Table, lease: &Lease) -> Result<Reply, Error> {
    let report = LeaseReport {
        id: lease.id,
        consumed: vec![EVERYTHING.into()],
        ..Default::default()
    };
    table.ask(Command::Report(CALLER, report))
}

#[test]
fn a_batch_comes_again_until_its_token_is_echoed() {
    let mut table = Table::new(10, 10);
    let first = poll(&mut table, request(0, 4)).unwrap();
    table.restart(0);
    assert_eq!(poll(&mut table, request(0, 100)).as_ref(), Ok(&first));
    let second = poll(&mut table, request(first.id, 100)).unwrap();
    assert_eq!(
        poll(&mut table, request(first.id, 100)).as_ref(),
        Ok(&second)
    );
    assert_eq!([span(&first), span(&second)], [0..4, 4..10]);
    assert!(matches!(
        poll(&mut table, request(second.id, 100)),
        Err(Error::PassFinished(_))
    ));
}

#[test]
fn a_poll_gets_the_typed_errors() {
    let (mut table, [mut a]) = (Table::new(10, 10), players());
    table.take::<1>(&mut a);
    assert!(matches!(
        poll(&mut table, request(0, 1)),
        Err(Error::NoMoreTasks(_))
    ));
    assert!(matches!(
        poll(
            &mut table,
            Poll {
                pass: 1,
                ..request(0, 1)
            }
        ),
        Err(Error::PassNotStarted(_))
    ));
}

#[test]
fn a_waiting_poll_gets_what_comes_back() {
    let (mut table, [mut a]) = (Table::new(10, 10), players());
    table.take::<1>(&mut a);
    let ticket = table.submit(
        JOB,
        Command::Poll(
            CALLER,
            Poll {
                wait: 5000,
                ..request(0, 100)
            },
        ),
    );
    table.tick();
    table.sleep(700);
    assert!(table.reply(ticket).is_none());
    a.request.closing = true;
    table.beat(&mut a);
    assert!(matches!(table.reply(ticket), Some(Ok(Reply::Lease(_)))));
}

#[test]
fn only_the_task_timeout_takes_a_polled_lease() {
    let (mut table, [mut a]) = (Table::new(10, 10), players());
    let lease = poll(&mut table, request(0, 100)).unwrap();
    table.restart(0);
    table.sleep(10 * TASK_TIMEOUT);
    a.block(0);
    table.live(TASK_TIMEOUT, &mut [&mut a]);
    assert!(a.hand.is_empty());
    table.live(1000, &mut [&mut a]);
    assert_eq!(a.hand.len(), 1);
    let again = a.hand.values().next().unwrap().0.clone();
    table.finish(&mut a, &again);
    assert!(matches!(
        finish(&mut table, &lease),
        Err(Error::LeaseLost(_))
    ));
}

#[test]
fn finishing_can_be_repeated() {
    let mut table = Table::new(20, 10);
    let lease = poll(&mut table, request(0, 100)).unwrap();
    assert!(finish(&mut table, &lease).is_ok() && finish(&mut table, &lease).is_ok());
    assert_eq!(table.queues(), [10, 0, 10, 0]);
}

#[test]
fn closing_acknowledges_the_token_and_hands_back_any_other_batch() {
    let mut table = Table::new(10, 10);
    let first = poll(&mut table, request(0, 3)).unwrap();
    poll(&mut table, request(first.id, 3)).unwrap();
    table
        .ask(Command::Poll(
            CALLER,
            Poll {
                closing: true,
                ..request(first.id, 3)
            },
        ))
        .unwrap();
    assert_eq!(table.queues(), [7, 0, 3, 0]);
}

#[test]
fn a_late_poll_for_the_last_pass_leaves_the_new_batch_alone() {
    let mut table = Table::new(10, 10);
    let last = poll(&mut table, request(0, 10)).unwrap();
    poll(&mut table, request(last.id, 10)).unwrap_err();
    poll(
        &mut table,
        Poll {
            pass: 1,
            ..request(last.id, 4)
        },
    )
    .unwrap();
    assert!(matches!(
        poll(&mut table, request(last.id, 10)),
        Err(Error::PassFinished(_))
    ));
    assert_eq!(table.queues(), [6, 4, 0, 0]);
}
