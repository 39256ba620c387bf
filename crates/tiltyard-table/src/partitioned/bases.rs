//! Lets one view have the fragments of many partitions. In memory only, each file's base id says where it is.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tiltyard_commit::{Result, Storage};
use tiltyard_format::{Fragment, pb};
use url::Url;

/// Lance's own base ids count from 0.
const FIRST_ID: u32 = 1 << 31;

/// The places that have been given an id.
#[derive(Default)]
pub(crate) struct Bases(Mutex<Known>);

#[derive(Default)]
struct Known {
    /// A partition, and for a deletion file the id that its fragment has there.
    places: Vec<(Arc<Storage>, Option<u64>)>,
    partitions: HashMap<Url, u32>,
    fragments: HashMap<(u32, u64), u32>,
}

impl Bases {
    pub(crate) fn id_of(&self, partition: &Storage) -> u32 {
        let Known { places, partitions, .. } = &mut *self.lock();
        *partitions.entry(partition.url().clone()).or_insert_with(|| {
            places.push((Arc::new(partition.clone().without_deadline()), None));
            FIRST_ID + places.len() as u32 - 1
        })
    }

    pub(crate) fn get(&self, id: Option<u32>) -> Option<(Arc<Storage>, Option<u64>)> {
        let position = id?.checked_sub(FIRST_ID)?;
        self.lock().places.get(position as usize).cloned()
    }

    /// A fragment of the partition `base`, as a view has it under `id`.
    pub(crate) fn adopt(&self, base: u32, mut fragment: pb::DataFragment, id: u64) -> Fragment {
        let (own_id, partition) = (std::mem::replace(&mut fragment.id, id), self.get(Some(base)));
        fragment.files.iter_mut().for_each(|file| file.base_id = Some(base));
        if let Some((file, (partition, _))) = fragment.deletion_file.as_mut().zip(partition) {
            let Known { places, fragments, .. } = &mut *self.lock();
            file.base_id = Some(*fragments.entry((base, own_id)).or_insert_with(|| {
                places.push((partition, Some(own_id)));
                FIRST_ID + places.len() as u32 - 1
            }));
        }
        Fragment::from(&fragment)
    }

    fn lock(&self) -> MutexGuard<'_, Known> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A new fragment, as its own partition is to have it.
pub(crate) fn without_bases(fragment: &Fragment) -> Result<Fragment> {
    let mut fragment = fragment.decode()?;
    fragment.id = 0;
    fragment.files.iter_mut().for_each(|file| file.base_id = None);
    Ok(Fragment::from(&fragment))
}
