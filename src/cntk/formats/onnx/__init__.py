"""ONNX files. `exporting` writes a graph's IR as ONNX operators, and `importing` makes a graph of them."""

from reknit.extras import needing

with needing("onnx", "ONNX"):
    from cntk.formats.onnx.storing import load_model, save_model

__all__ = ["load_model", "save_model"]
