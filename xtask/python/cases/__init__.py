"""Generates keepdim's conformance cases with PyTorch in float64; see docs/conformance.md."""
