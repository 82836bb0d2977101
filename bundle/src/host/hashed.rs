//! Maps and sets with a quick hash. A large plan has tens of millions of keys, and SipHash would take a tenth of its time.

use foldhash::fast::RandomState;

pub type HashMap<K, V> = std::collections::HashMap<K, V, RandomState>;
pub type HashSet<T> = std::collections::HashSet<T, RandomState>;
