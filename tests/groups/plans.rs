//! The plan that a group fetches from its master.

use croupier_client::Error;
use croupier_proto::v1::GetPlanRequest;
use croupier_proto::v1::master_client::MasterClient;
use tempfile::TempDir;

use crate::cluster::data::one_record_chunks;
use crate::harness::*;
use crate::ops::wire::{self, answer, assert_refused, numbers};

#[test]
fn a_plan_of_several_pages_comes_whole() {
    let (master, dir) = (Master::start(""), TempDir::new().unwrap());
    let client = master.client();
    let dataset = one_record_chunks(dir.path(), 700, 1000);
    client.set_dataset(&dataset).unwrap();
    let plan = client.plan().unwrap();
    assert!(plan.to_bytes().len() > 3 << 20, "it fits in one page");
    assert_eq!(plan.info(), &client.dataset().unwrap());
    let (file, number) = plan.locate(399_999).unwrap();
    assert!(file.ends_with("/train-000399-of-000700.recordio"), "{file}");
    assert_eq!(number, 999);
}

#[test]
fn a_plan_names_the_files_where_its_client_found_them() {
    let master = Master::start("");
    assert!(matches!(master.client().plan(), Err(Error::UnknownJob(_))));
    for data in &[Data::new(2, 5), Data::new(2, 5)] {
        let client = master.client();
        client.set_dataset(&data.dataset()).unwrap();
        let file = data.file(1).display().to_string();
        assert_eq!(client.plan().unwrap().locate(7), Some((file, 2)));
    }
}

#[test]
fn only_the_calls_of_our_own_clients_need_the_protocol_number() {
    let master = Master::start("");
    answer(wire::connect(&master).set_dataset(numbers("job", 10, 5))).unwrap();
    let mut unnumbered = MasterClient::new(wire::channel(&master));
    answer(unnumbered.set_dataset(numbers("job", 10, 5))).unwrap();
    let (job, offset) = ("job".to_owned(), 0);
    let plan = answer(unnumbered.get_plan(GetPlanRequest { job, offset }));
    assert_refused(plan, "INVALID_ARGUMENT", "upgrade this client");
}
