"""Runs the same networks through TensorFuse and its peers. docs/compare.md gives the method."""
