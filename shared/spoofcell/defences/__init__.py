"""Defences: transforms of the ONNX graph, and monitors of the report stream."""
