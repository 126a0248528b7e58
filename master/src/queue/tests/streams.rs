//! Files that are compressed as a whole, and are too long for one lease.

use std::collections::BTreeSet;

use croupier_plan::made_up_files;

use super::*;

#[test]
fn all_leases_of_a_compressed_file_go_to_one_trainer() {
    for (streamed, leases) in [(true, 3), (false, 1)] {
        let files = made_up_files("/", &vec![vec![1; 600]; 2], streamed);
        let plan = Plan::of_files(files, TaskSize::Chunks(600), Some(1)).unwrap();
        let mut table = Table::with(Arc::new(plan), JobSettings::default());
        for mut player in players::<2>() {
            player.request.want = 1;
            let dealt = table.beat(&mut player).leases;
            let files: BTreeSet<_> = dealt.iter().flat_map(ids).map(|id| id / 600).collect();
            assert_eq!((dealt.len(), files.len()), (leases, 1));
        }
    }
}
