//! Tensors in the clear, and the float64 meaning of every operation.
