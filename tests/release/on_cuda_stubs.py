"""Open a bundle on ONNX Runtime's real CUDA provider. Print what is left on the CPU, and then a convolution's fault."""

import sys
from pathlib import Path

import numpy as np

from kgrrg_sdk import DeviceError
from kgrrg_sdk.bundle.contents import Bundle
from kgrrg_sdk.runtime.gpu.onnx_cuda import OnnxCudaExecutor, _as_device_errors

if __name__ == "__main__":
    bundle = Bundle(Path(sys.argv[1]))
    executor, side = OnnxCudaExecutor(bundle, None), bundle.model.image_size
    print(executor.settle())
    try:
        with _as_device_errors():
            executor._sessions["orientation"].run(None, {"pixels": np.zeros((1, side, side), np.float32)})
    except DeviceError as error:
        print(error)
