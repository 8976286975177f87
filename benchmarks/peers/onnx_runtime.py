"""An MLServer runtime that does nothing but run the graph."""

import numpy as np
import onnxruntime
from mlserver import MLModel
from mlserver.types import InferenceRequest, InferenceResponse, ResponseOutput


class Allocator(MLModel):
    async def load(self) -> bool:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(self.settings.parameters.uri, options)
        return True

    async def predict(self, payload: InferenceRequest) -> InferenceResponse:
        tensor = payload.inputs[0]
        positions = np.array(tensor.data.root, np.float32).reshape(tensor.shape)
        (powers,) = self._session.run(None, {"positions_m": positions})
        output = ResponseOutput(
            name="powers_mw", shape=powers.shape, datatype="FP32", data=powers.ravel().tolist()
        )
        return InferenceResponse(model_name=self.name, outputs=[output])
