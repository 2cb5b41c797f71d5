//! SQL over the lake, on DataFusion.
