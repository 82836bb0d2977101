//! From source text to the tensor IR.
