//! The plan that a group fetches from its master.

use std::sync::{Arc, mpsc};

use croupier_client::{Client, Error};
use tempfile::TempDir;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;

use crate::cluster::data::one_record_chunks;
use crate::harness::*;
use crate::ops::wire::RUNTIME;

#[test]
fn a_plan_of_several_pages_comes_whole() {
    let (master, dir) = (Master::start(""), TempDir::new().unwrap());
    let client = master.client();
    let dataset = one_record_chunks(dir.path(), 400, 1000);
    client.set_dataset(&dataset).unwrap();
    let plan = client.plan().unwrap().unwrap();
    assert!(plan.to_bytes().len() > 3 << 20, "it fits in one page");
    assert_eq!(plan.info(), &client.dataset().unwrap());
    let (file, number) = plan.locate(399_999).unwrap();
    assert!(file.ends_with("/train-000399-of-000400.recordio"), "{file}");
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
        assert_eq!(client.plan().unwrap().unwrap().locate(7), Some((file, 2)));
    }
}

#[test]
fn a_master_that_lacks_the_call_is_named_as_too_old() {
    let _inside = RUNTIME.enter();
    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
    let mut options = Master::stopped(croupier("master")).options();
    options.addr = incoming.local_addr().unwrap().to_string();
    let (_, health) = tonic_health::server::health_reporter();
    let server = RUNTIME.spawn(Server::builder().serve_with_incoming(health, incoming));

    let (sender, warnings) = mpsc::channel();
    options.on_warning = Some(Arc::new(move |text| sender.send(text.to_owned()).unwrap()));
    assert!(Client::new(options).unwrap().plan().unwrap().is_none());
    let warning = warnings.try_recv().unwrap();
    assert!(warning.contains("too old"), "{warning}");
    server.abort();
}
