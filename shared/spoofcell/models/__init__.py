"""Allocators as ONNX files: building, checking, running, differentiating, importing."""
