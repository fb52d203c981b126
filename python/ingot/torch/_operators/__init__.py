"""The allow-list: ATen operators with an ONNX form, which tests/integration/test_pytorch_operators.py checks.

A function takes a Form and the operator's arguments. It gives the result, or a tuple in which None is a result that it
cannot give. Results are cast to their types afterwards.
"""

from . import elementwise, indices, products, reductions, shapes, windows  # noqa: F401  They fill the list.
from .registry import OPERATORS

__all__ = ["OPERATORS"]
