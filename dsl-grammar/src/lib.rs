//! The grammar of the .cer language and its syntax tree.
