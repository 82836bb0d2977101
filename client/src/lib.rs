//! Keys, encryption and decryption: the only code that touches a secret key.
