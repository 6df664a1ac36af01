"""Engines, which run the transformer tier on ONNX Runtime, on torch or as CUDA graphs.

Start at `engine.py`, which defines the interface and selects an engine. That module, `devices`,
`length_groups`, `onnx_engine` and `packing` can be imported without torch.
"""
