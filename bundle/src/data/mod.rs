//! Users' data files.
