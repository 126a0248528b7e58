//! The standard library's locks, without poisoning, for code that runs in trainers.
//!
//! parking_lot will not do there. It lists sleeping threads in one table for the whole process, so
//! a forked child inherits pointers into stacks that its own threads then reuse.

use std::ops::{Deref, DerefMut};
use std::sync::{self, PoisonError};
use std::time::Duration;

/// A lock.
#[derive(Debug, Default)]
pub struct Mutex<T>(sync::Mutex<T>);

impl<T> Mutex<T> {
    /// An open lock around `value`.
    pub fn new(value: T) -> Self {
        Self(sync::Mutex::new(value))
    }

    /// Waits for the lock.
    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        MutexGuard(Some(self.0.lock().unwrap_or_else(PoisonError::into_inner)))
    }
}

/// A lock that is held.
#[derive(Debug)]
pub struct MutexGuard<'a, T>(Option<sync::MutexGuard<'a, T>>);

const HELD: &str = "a guard is empty only inside a wait";

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.0.as_ref().expect(HELD)
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        self.0.as_mut().expect(HELD)
    }
}

/// A signal to sleep on. A sleeper may wake without one.
#[derive(Debug, Default)]
pub struct Condvar(sync::Condvar);

impl Condvar {
    /// Lets go of the lock until a signal comes.
    pub fn wait<T>(&self, guard: &mut MutexGuard<'_, T>) {
        let woken = self.0.wait(guard.0.take().expect(HELD));
        guard.0 = Some(woken.unwrap_or_else(PoisonError::into_inner));
    }

    /// Lets go of the lock until a signal comes, or for `longest`.
    pub fn wait_for<T>(&self, guard: &mut MutexGuard<'_, T>, longest: Duration) {
        let woken = self.0.wait_timeout(guard.0.take().expect(HELD), longest);
        guard.0 = Some(woken.unwrap_or_else(PoisonError::into_inner).0);
    }

    /// Wakes one sleeper.
    pub fn notify_one(&self) {
        self.0.notify_one();
    }

    /// Wakes all sleepers.
    pub fn notify_all(&self) {
        self.0.notify_all();
    }
}
