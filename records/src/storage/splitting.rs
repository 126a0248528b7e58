//! Narrows each pattern's matches to the split that was asked for.

use std::collections::{BTreeMap, BTreeSet};

use super::matching::{Matches, Named};
use crate::error::Result;
use crate::formats::options::ReadOptions;
use crate::listing::loose_files::check_labels_agree;
use crate::listing::pattern::{WILDCARDS, folder_name, without_query};
use crate::listing::sidecars::Role;
use crate::listing::split_choice::{Mark, marks, no_such_split};
use crate::listing::splits::common_folder;

pub(super) struct SplitFilter<'a> {
    asked: &'a str,
    /// Whether folders give labels, which must then mean the same in all splits.
    has_labels: bool,
    others: BTreeSet<String>,
}

impl<'a> SplitFilter<'a> {
    /// `None` if no split is asked for.
    pub fn new(options: &'a ReadOptions, has_labels: bool) -> Option<Self> {
        Some(Self {
            asked: options.split.as_deref()?,
            has_labels,
            others: BTreeSet::new(),
        })
    }

    /// Removes the other splits' files, and their `roles`. Data of no split is passed over.
    pub fn apply(&mut self, matches: &mut Matches, roles: &mut Vec<Role>) -> Result<()> {
        let files = matches.names.iter().flat_map(|named| &named.files);
        let data = files.zip(&*roles).filter(|(_, role)| role.is_read());
        let data: Vec<_> = data
            .map(|((_, file), _)| without_query(&file.location))
            .collect();
        let folder = searched_folder(&matches.names, &data);
        let paths = Vec::from_iter(
            data.iter()
                .map(|it| it[folder.len()..].trim_start_matches('/')),
        );
        let marks = marks(self.asked, folder, &paths)?;

        let (mut own, mut others) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for (mark, location) in marks.iter().zip(data) {
            match mark {
                Mark::Asked => own.push(location),
                Mark::Other(name) => others.entry(name).or_default().push(location),
                Mark::Unmarked => {}
            }
        }
        if self.has_labels {
            check_labels_agree(&own, others.values())?;
        }
        self.others.extend(others.into_keys().cloned());

        let (mut marks, mut old_roles) = (marks.into_iter(), std::mem::take(roles).into_iter());
        for Named { files, .. } in &mut matches.names {
            files.retain(|_| {
                let role = old_roles.next().unwrap_or(Role::PassedOver);
                let role = match role.is_read().then(|| marks.next()).flatten() {
                    Some(Mark::Other(_)) => return false,
                    Some(Mark::Unmarked) => Role::PassedOver,
                    _ => role,
                };
                roles.push(role);
                true
            });
        }
        let mut roles_left = roles.iter();
        let mut kept_roles = Vec::new();
        matches.names.retain(|named| {
            let own: Vec<_> = roles_left.by_ref().take(named.files.len()).collect();
            let has_data = own.iter().any(|role| role.is_read());
            kept_roles.extend(own.into_iter().filter(|_| has_data));
            has_data
        });
        *roles = kept_roles;
        Ok(())
    }

    /// The error for a data set that is left without files.
    pub fn refuse(self) -> Result<()> {
        Err(no_such_split(self.asked, &self.others))
    }
}

/// The folder that the patterns spell out. Only the names below it mark splits.
fn searched_folder<'a>(names: &[Named], data: &[&'a str]) -> &'a str {
    let common = common_folder(data);
    let depth = |text: &str| text.split('/').filter(|it| !it.is_empty()).count();
    let spelled = |named: &Named| {
        let literal = named.name.split(WILDCARDS).next().unwrap_or_default();
        depth(if literal == named.name {
            literal
        } else {
            folder_name(literal)
        })
    };
    let most = names.iter().map(spelled).min().unwrap_or(usize::MAX);
    let mut folders = std::iter::successors(Some(common), |it| Some(folder_name(it)));
    folders.find(|it| depth(it) <= most).unwrap_or(common)
}
