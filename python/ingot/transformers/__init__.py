"""The one helper of onnxruntime.transformers that running a model with Optimum needs."""
