"""Turn trained tiers into a checkpoint: ONNX export, quantization, calibration and manifest."""
