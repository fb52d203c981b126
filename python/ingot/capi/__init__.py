"""Where programs look for ONNX Runtime's exceptions.

Under `sys.modules["onnxruntime"] = ingot` these modules are loaded again by that name, so their imports are absolute.
"""

from ingot.capi import _pybind_state, onnxruntime_inference_collection, onnxruntime_pybind11_state

__all__ = ["_pybind_state", "onnxruntime_inference_collection", "onnxruntime_pybind11_state"]
