//! Leading, storing before replying, and stopping.

use croupier_proto::leader_hint;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use super::*;

const RIVAL: &str = "rival:7070";

async fn with_job(config: Config) -> (Memory, Master) {
    let store = Memory::default();
    let master = Master::start(&store, config).await;
    master.set(length(100, 10)).await.unwrap();
    (store, master)
}

async fn health(master: &Master, service: &str) -> ServingStatus {
    let request = HealthCheckRequest {
        service: service.into(),
    };
    HealthClient::new(master.channel.clone())
        .check(request)
        .await
        .unwrap()
        .into_inner()
        .status()
}

#[tokio::test]
async fn a_master_that_is_deposed_during_a_write_does_not_deal() {
    let (store, master) = with_job(Config::default()).await;
    let write = store.stall();
    let depose = async {
        store.until(|state| state.writes_begun == write).await;
        store.change(|state| (state.rival, state.stalled) = (Some(RIVAL.into()), false));
    };
    let (answer, ()) = tokio::join!(master.get_task(task(TRAINER)), depose);
    assert!(matches!(answer, Err(Error::Unavailable(_))), "{answer:?}");
}

#[tokio::test]
async fn a_standby_names_the_leader_and_reloads_before_it_leads_again() {
    let (store, master) = with_job(Config::default()).await;
    let earlier = store.0.borrow().contents.clone();
    master.get_task(task(TRAINER)).await.unwrap();
    until(async || health(&master, "croupier.v1.Master").await == ServingStatus::Serving).await;
    store.change(|state| {
        state.rival = Some(RIVAL.into());
        state.ended.cancel();
    });
    store.until(|state| state.resignations == 1).await;

    let refusal = master
        .client()
        .set_dataset(folder(Path::new("/no/such/folder")))
        .await
        .unwrap_err();
    assert_eq!(leader_hint(&refusal).as_deref(), Some(RIVAL));
    until(async || health(&master, "croupier.v1.Master").await == ServingStatus::NotServing).await;
    assert_eq!(health(&master, "").await, ServingStatus::Serving);

    store.change(|state| (state.contents, state.rival) = (earlier, None));
    assert_eq!(master.status().await.pending, 0);
}

#[tokio::test]
async fn a_stalled_store_costs_no_trainer_its_leases() {
    let trainer_timeout = Duration::from_millis(200);
    let (store, master) = with_job(Config {
        trainer_timeout,
        ..Config::default()
    })
    .await;
    let write = store.stall();
    let heartbeat = HeartbeatRequest {
        job: JOB.into(),
        trainer: TRAINER.into(),
        pass: Some(0),
        want: 1,
        ..Default::default()
    };
    let mut client = master.client();
    let stall = async {
        store.until(|state| state.writes_begun == write).await;
        let release = async {
            tokio::time::sleep(2 * trainer_timeout).await;
            store.change(|state| state.stalled = false);
        };
        tokio::join!(master.get_task(task(OTHER_TRAINER)), release).0
    };
    let (reply, other) = tokio::join!(client.heartbeat(heartbeat), stall);
    assert_eq!(typed(reply).unwrap().leases[0].span, Some((0..10).into()));
    assert_eq!(other.unwrap().span, Some((10..20).into()));
    // Its silence from here on does count.
    until(async || master.status().await.pending == 10).await;
}

#[tokio::test]
async fn shutdown_resigns_even_while_a_write_hangs() {
    let (store, master) = with_job(Config::default()).await;
    let (write, mut client) = (store.stall(), master.client());
    let stop = async {
        store.until(|state| state.writes_begun == write).await;
        master.stop().await;
    };
    let (answer, ()) = tokio::join!(client.get_task(task(TRAINER)), stop);
    assert!(matches!(typed(answer), Err(Error::Unavailable(_))));
    assert_eq!(store.0.borrow().resignations, 1);
}

#[tokio::test]
async fn damaged_state_stops_the_master_and_is_left_untouched() {
    let (store, master) = with_job(Config::default()).await;
    master.stop().await;
    store.change(|state| drop(state.contents.remove("plan/0/0")));
    let writes = store.0.borrow().writes_begun;
    let error = Master::start(&store, Config::default())
        .await
        .served
        .await
        .unwrap()
        .unwrap_err();
    assert!(
        error.to_string().contains("damaged: plan/0/ is missing"),
        "{error}"
    );
    assert_eq!(store.0.borrow().writes_begun, writes);
}

#[tokio::test]
async fn senseless_settings_are_refused_by_their_flags() {
    for (config, flag) in [
        (
            Config {
                trainer_timeout: Duration::ZERO,
                ..Config::default()
            },
            "--trainer-timeout",
        ),
        (
            Config {
                task_timeout: Duration::ZERO,
                ..Config::default()
            },
            "--task-timeout",
        ),
        (
            Config {
                max_failures: 0,
                ..Config::default()
            },
            "--max-failures",
        ),
        (
            Config {
                data_roots: vec!["/no/such/folder".into()],
                ..Config::default()
            },
            "--data-root",
        ),
    ] {
        let error = Master::start(&Memory::default(), config)
            .await
            .served
            .await
            .unwrap()
            .unwrap_err();
        assert!(error.to_string().contains(flag), "{error}");
    }
}
