ingot_add_fuzzer(onnx fuzz_onnx.c)
