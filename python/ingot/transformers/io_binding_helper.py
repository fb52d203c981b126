"""From the type of a NodeArg, such as "tensor(float)", to ONNX's, NumPy's and PyTorch's."""

from typing import Any

from ingot._types import to_dtype, type_number


class TypeHelper:
    ort_type_to_onnx_type = staticmethod(type_number)

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        return to_dtype(type_number(ort_type)).type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        import torch

        return getattr(torch, to_dtype(type_number(ort_type)).name)
