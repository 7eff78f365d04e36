//! A hash table of a fixed size in shared memory, under one lock.

use std::ffi::{CStr, c_int};
use std::marker::PhantomData;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, HASHACTION, HTAB, LWLock, LWLockMode};

/// # Safety
/// The type has no padding, since keys are hashed and compared as bytes.
pub unsafe trait PlainKey: Copy {}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Entry<K, V> {
    pub key: K,
    pub value: V,
}

/// A handle, which is valid in every process that the postmaster forks. `V` must hold no pointer.
#[derive(Clone, Copy)]
pub struct SharedTable<K, V> {
    table: *mut HTAB,
    lock: *mut LWLock,
    capacity: i32,
    entries: PhantomData<Entry<K, V>>,
}

impl<K: PlainKey, V: Copy> SharedTable<K, V> {
    /// Call it from `shmem_request_hook`.
    pub fn request(name: &CStr, capacity: i32) {
        // SAFETY: the server copies the name, and refuses both calls at any other time.
        unsafe {
            pg_sys::RequestAddinShmemSpace(pg_sys::hash_estimate_size(capacity.into(), size_of::<Entry<K, V>>()));
            pg_sys::RequestNamedLWLockTranche(name.as_ptr(), 1);
        }
    }

    /// Call it from `shmem_startup_hook`, with the arguments of [`Self::request`].
    pub fn attach(name: &CStr, capacity: i32) -> Self {
        let mut sizes =
            pg_sys::HASHCTL { keysize: size_of::<K>(), entrysize: size_of::<Entry<K, V>>(), ..Default::default() };
        let (size, flags) = (capacity.into(), (pg_sys::HASH_ELEM | pg_sys::HASH_BLOBS) as c_int);
        // SAFETY: the space and the lock have been requested. The postmaster has no child yet that could interfere.
        unsafe {
            let table = pg_sys::ShmemInitHash(name.as_ptr(), size, size, &raw mut sizes, flags);
            let lock = &raw mut (*pg_sys::GetNamedLWLockTranche(name.as_ptr())).lock;
            Self { table, lock, capacity, entries: PhantomData }
        }
    }

    /// Changes the key's value, which starts as `new`. A full table first drops the entry whose `rank` is least.
    pub fn update<R: Ord>(self, key: K, new: V, rank: impl Fn(&V) -> R, change: impl FnOnce(&mut V)) {
        // SAFETY: the exclusive lock is held throughout. Room for an entry was allocated with the table, and a new
        // entry gets its value before that is read.
        unsafe {
            let _held = Held::new(self.lock, true);
            let mut entry = self.search(&key, HASHACTION::HASH_FIND);
            if entry.is_null() {
                if pg_sys::hash_get_num_entries(self.table) >= self.capacity.into()
                    && let Some(least) = self.scan().min_by_key(|entry| rank(&entry.value))
                {
                    self.search(&least.key, HASHACTION::HASH_REMOVE);
                }
                entry = self.search(&key, HASHACTION::HASH_ENTER);
                (&raw mut (*entry).value).write(new);
            }
            change(&mut (*entry).value);
        }
    }

    pub fn entries(self) -> Vec<Entry<K, V>> {
        // SAFETY: the lock is held until the scan has ended.
        unsafe {
            let _held = Held::new(self.lock, false);
            self.scan().collect()
        }
    }

    pub fn remove(self, is_unwanted: impl Fn(&K) -> bool) {
        // SAFETY: the exclusive lock is held, and a scan allows the entry that it has just returned to be removed.
        unsafe {
            let _held = Held::new(self.lock, true);
            for entry in self.scan().filter(|entry| is_unwanted(&entry.key)) {
                self.search(&entry.key, HASHACTION::HASH_REMOVE);
            }
        }
    }

    /// # Safety
    /// The lock is held, and exclusively unless the action only finds.
    unsafe fn search(self, key: &K, action: HASHACTION::Type) -> *mut Entry<K, V> {
        // SAFETY: the table has keys of this type.
        unsafe { pg_sys::hash_search(self.table, std::ptr::from_ref(key).cast(), action, null_mut()) }.cast()
    }

    /// # Safety
    /// The lock is held, and the iterator is run to its end.
    unsafe fn scan(self) -> impl Iterator<Item = Entry<K, V>> {
        let mut status = pg_sys::HASH_SEQ_STATUS::default();
        // SAFETY: the table has entries of this type.
        unsafe {
            pg_sys::hash_seq_init(&raw mut status, self.table);
            std::iter::from_fn(move || pg_sys::hash_seq_search(&raw mut status).cast::<Entry<K, V>>().as_ref().copied())
        }
    }
}

struct Held(*mut LWLock);

impl Held {
    /// # Safety
    /// The lock is initialized, and this process does not hold it.
    unsafe fn new(lock: *mut LWLock, is_exclusive: bool) -> Self {
        // SAFETY: the caller vouches for the lock.
        unsafe {
            pg_sys::LWLockAcquire(lock, if is_exclusive { LWLockMode::LW_EXCLUSIVE } else { LWLockMode::LW_SHARED })
        };
        Self(lock)
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        // After an error, the abort releases it.
        if !std::thread::panicking() {
            // SAFETY: this process holds the lock.
            unsafe { pg_sys::LWLockRelease(self.0) }
        }
    }
}
