"""The call of an Ethos-U."""

import numpy as np

from weebill.backends.firmware.npu_call import NpuCall
from weebill.backends.firmware.unit import LayerFunction, writes


@writes(NpuCall)
def _call(layer: LayerFunction, op: NpuCall) -> str:
    layer.kernel_name, scratch, stream = "npu", layer.address(op.scratch), op.stream

    def move(target: int, source: int, size: int) -> str:
        return f"memmove(AT({target}), AT({source}), {size});" * (target != source)

    def constant(name: str, data: bytes, what: str) -> str:
        return layer.unit.constant(f"{layer.name}_{name}", np.frombuffer(data, np.uint8), what, is_for_npu=True)

    payload = constant("payload", stream.payload, "Vela's command stream")
    weights = constant("weights", stream.weights, "as Vela encodes them") if stream.weights else payload
    arguments = payload, len(stream.payload), weights, len(stream.weights), f"(uint8_t *)AT({scratch})"
    lines = [
        *(move(scratch + start, layer.address(view), end - start) for start, end, view in op.input_slots),
        f"const int status = run_on_npu({', '.join(map(str, (*arguments, op.scratch.shape[0], stream.fast_bytes)))});",
        "if (status) return status;",
        *(move(layer.address(view), scratch + start, end - start) for start, end, view in op.output_slots),
    ]
    return "\n".join(lines)
