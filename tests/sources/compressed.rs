//! What shuffled gzip files cost, counted in the bytes that a process reads.
//!
//! The files are stored without compression, so each byte that is decompressed is also read.

use std::fs::{self, File};
use std::io::Write;
use std::thread;

use croupier_client::Client;
use croupier_proto::v1::ReadChunkRequest;
use croupier_records::{Compression, Writer};
use flate2::write::GzEncoder;
use tempfile::TempDir;

use crate::harness::{Launch, Master, Process, assert_each_once, clean, croupier};
use crate::ops::wire::{self, answer};

/// Files of RecordIO inside gzip, with one record in each chunk.
struct Packed {
    folder: TempDir,
    chunks: u64,
    records: u64,
    bytes: u64,
}

impl Packed {
    fn new(files: u64, chunks: u64, record_bytes: usize) -> Packed {
        let folder = TempDir::new().unwrap();
        let path = folder.path().join(".chunk");
        let mut writer = Writer::create(&path, Compression::None).unwrap();
        writer.write(&vec![b'a'; record_bytes]).unwrap();
        writer.finish().unwrap();
        let chunk = fs::read(path).unwrap();
        for number in 0..files {
            let file = File::create(folder.path().join(format!("{number}.gz"))).unwrap();
            let mut encoder = GzEncoder::new(file, flate2::Compression::none());
            (0..chunks).for_each(|_| encoder.write_all(&chunk).unwrap());
            encoder.finish().unwrap();
        }
        Packed {
            folder,
            chunks,
            records: files * chunks,
            bytes: files * chunks * chunk.len() as u64,
        }
    }

    fn master(&self) -> Master {
        let mut launch = croupier("master --data-root");
        launch.arg(self.folder.path());
        let master = Master::start_with(launch);
        // A task for each file, as files of a real size get by default.
        let submit = format!("job submit --shuffle --chunks-per-task {}", self.chunks);
        let mut submit = master.command(&submit);
        submit.arg(self.folder.path()).run().success();
        master
    }

    #[track_caller]
    fn assert_read_at_most_twice(&self, read: u64) {
        let times = read as f64 / self.bytes as f64;
        println!("read {times:.2} times");
        assert!((1.0..=2.0).contains(&times), "read {times:.2} times");
    }
}

fn bytes_read(process: &Process) -> u64 {
    rchar(&fs::read_to_string(format!("/proc/{}/io", process.pid())).unwrap())
}

fn rchar(counts: &str) -> u64 {
    let count = counts.lines().find_map(|it| it.strip_prefix("rchar: "));
    count.unwrap().parse().unwrap()
}

/// Has trainers read a pass through the master. Returns what the master read.
fn read_through_master(data: &Packed, trainers: usize) -> u64 {
    let mut master = data.master();
    let before = bytes_read(master.process());
    let clients = (0..trainers).map(|_| {
        let mut options = master.options();
        options.via_master = true;
        Client::new(options).unwrap()
    });
    let clients: Vec<_> = clients.collect();
    // At first they keep in step, so that all their files are open at once.
    let in_turn = clients.iter().cycle().take(data.records as usize / 2);
    let next_id = |client: &Client| client.records(0).next().unwrap().unwrap().id;
    let mut ids: Vec<_> = in_turn.map(next_id).collect();
    thread::scope(|scope| {
        let rest = |client: &Client| Vec::from_iter(client.records(0).map(|it| it.unwrap().id));
        let threads = Vec::from_iter(clients.iter().map(|it| scope.spawn(move || rest(it))));
        ids.extend(threads.into_iter().flat_map(|it| it.join().unwrap()));
    });
    assert_each_once(&ids, data.records);
    bytes_read(master.process()) - before
}

#[test]
fn the_master_reads_many_files_for_many_trainers_at_most_twice() {
    let data = Packed::new(120, 10, 8 << 10);
    data.assert_read_at_most_twice(read_through_master(&data, 6));
}

#[test]
fn the_master_reads_one_file_for_many_trainers_at_most_twice() {
    let data = Packed::new(1, 64, 64 << 10);
    data.assert_read_at_most_twice(read_through_master(&data, 8));
}

#[test]
fn chunks_that_are_asked_for_out_of_order_are_read_once() {
    let data = Packed::new(1, 16, 256 << 10);
    let mut master = data.master();
    let plan = master.client().plan().unwrap();
    let (before, mut rpc) = (bytes_read(master.process()), wire::connect(&master));
    for first_id in (0..data.records).map(|id| id ^ 3) {
        let request = ReadChunkRequest {
            job: "default".into(),
            first_id,
            digest: plan.chunk_holding(first_id).unwrap().chunk.unwrap().digest,
            ..Default::default()
        };
        assert_eq!(answer(rpc.read_chunk(request)).unwrap().records.len(), 1);
    }
    data.assert_read_at_most_twice(bytes_read(master.process()) - before);
}

/// What one trainer reads in a pass, from the files themselves.
fn read_directly(data: &Packed) -> u64 {
    let master = data.master();
    // A shell adds a child's counts to its own when it has waited for it.
    let mut shell = clean("sh");
    shell.args(["-c", r#""$0" read --addr "$1" >&2 && cat /proc/$$/io"#]);
    shell.args([env!("CARGO_BIN_EXE_croupier"), &master.addr()]);
    rchar(&shell.run().success().stdout)
}

#[test]
fn one_trainer_reads_a_file_of_many_leases_at_most_twice() {
    let data = Packed::new(1, 2048, 2 << 10);
    data.assert_read_at_most_twice(read_directly(&data));
}
